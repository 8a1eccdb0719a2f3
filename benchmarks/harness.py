"""What a job is, and how one of its loaders is timed."""

import shutil
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

_LEAST_EPOCHS = 3


class MissingInput(Exception):
    """The job needs data that the command was not given."""


@dataclass(frozen=True)
class Setup:
    photos: Path
    work: Path  # for inputs made from the photos
    threads: int
    seconds: float
    cityscapes: Path | None = None
    coco: Path | None = None

    def files(self, folder=None):
        found = (folder or self.photos).rglob("*")
        return sorted(p for p in found if p.suffix.lower() in (".jpg", ".jpeg", ".png", ".webp"))

    def frames(self):
        if self.cityscapes is None:
            raise MissingInput("--cityscapes")
        return self.cityscapes

    def coco_photos(self):
        if self.coco is None:
            raise MissingInput("--coco")
        return self.coco

    def made(self, name, make):
        """A folder of inputs, which `make(folder)` fills the first time."""
        folder, draft = self.work / name, self.work / f"{name}.part"
        if not folder.exists():
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            make(draft)
            draft.rename(folder)
        return folder


# Sets a loader up, and returns a function that runs one epoch and returns its number of images.
Contestant = Callable[[Setup], Callable[[], int]]


@dataclass(frozen=True)
class Race:
    name: str
    ours: Contestant
    peers: dict[str, Contestant]
    environment: dict[str, str] = field(default_factory=dict)  # for our process


@dataclass(frozen=True)
class Measure:
    name: str
    run: Callable[[Setup], str]  # called in a fresh process; returns its findings in words


def images_per_second(contestant, setup):
    epoch = contestant(setup)
    epoch()
    rates, end = [], time.perf_counter() + setup.seconds
    while len(rates) < _LEAST_EPOCHS or time.perf_counter() < end:
        start = time.perf_counter()
        rates.append(epoch() / (time.perf_counter() - start))
    return statistics.median(rates)


def epochs_of(loader):
    """The epoch function of a Feedline loader."""
    return lambda: sum(len(batch["index"]) for batch in loader)


def resident_megabytes(peak=False):
    wanted = "VmHWM:" if peak else "VmRSS:"
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(wanted)) / 1000

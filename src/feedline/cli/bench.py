"""`feedline bench`."""

import enum
import tempfile
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from feedline.cli.options import Device, Recipe, Shared, Threads, Train, steps_for
from feedline.cli.output import progress
from feedline.diagnostics.text import counted
from feedline.errors import ConfigError

if TYPE_CHECKING:
    from feedline.diagnostics.bench import Timing

_EPOCHS = {"first_epoch": "First epoch", "later_epochs": "Later epochs"}


class Peer(enum.StrEnum):
    TORCHVISION = "torchvision"


def bench(
    shared: Shared,
    data: Annotated[str | None, Argument(help="Left out: a generated sample set.")] = None,
    against: Annotated[Peer | None, Option(help="Also time this, on the same files.")] = None,
    recipe: Recipe = None,
    train: Train = True,
    batch_size: Annotated[
        int | None,
        Option(
            help="Left out: 256, or 16 with masks, targets, objects or buckets.", min=1, max=8192
        ),
    ] = None,
    seconds: Annotated[
        float, Option(help="About how long each timing takes.", min=0, max=3600)
    ] = 3,
    threads: Threads = None,
    device: Device = None,
    verify: Annotated[
        bool, Option("--verify", help="Check the GPU path, and print a report for a bug.")
    ] = False,
) -> None:
    """Measure images per second, for the first epoch and for later ones, and name the limit."""
    if verify:
        if data or against or recipe or batch_size or threads:
            raise ConfigError("--verify has its own images, steps and threads. Give only --device.")
        return _verify(shared, device or "cuda")
    from feedline.diagnostics.bench import bench, write_sample
    from feedline.diagnostics.torchvision_loader import TorchvisionDataset
    from feedline.transforms import ResizeToBucket
    from feedline.transforms.base import as_steps

    with tempfile.TemporaryDirectory() as scratch:
        dataset = shared.open(str(write_sample(Path(scratch))) if data is None else data)
        steps = steps_for(recipe, train, dataset)
        is_dense = len(dataset.schema.layers) > 1 or dataset.schema.objects
        has_buckets = any(isinstance(step, ResizeToBucket) for step in as_steps(steps))
        batch_size = batch_size or (16 if is_dense or has_buckets else 256)
        peer = TorchvisionDataset(steps) if against else None
        rates = bench(dataset, steps, batch_size, seconds, progress, threads=threads, device=device)
        values: dict[str, Any] = {
            "generated_sample": data is None,
            "samples": len(dataset),
            "timed_samples": len(rates.indices),
            "skipped": rates.first_epoch.stats.skipped,
            "threads": rates.threads,
        }
        values |= {name: _described(getattr(rates, name)) for name in _EPOCHS}
        if peer is not None:  # No progress bar: it has a thread, and the workers are forked.
            rate = peer.rate(dataset, rates.indices, batch_size, rates.threads, seconds, device)
            values["torchvision"] = {"images_per_second": rate}
            for name in _EPOCHS:
                values[name]["ratio"] = values[name]["images_per_second"] / rate
    shared.report(values, _lines(values))


def _verify(shared: Shared, device: str) -> None:
    from feedline.engine.device_output import DeviceOutput
    from feedline.plan.pipeline import Options

    if not DeviceOutput(
        device, Options(), ()
    ).gpu:  # It also explains a device that cannot be used.
        raise ConfigError(f"--verify checks an NVIDIA GPU, not {device}. Pass --device cuda.")
    from feedline.diagnostics.gpu.verify import environment, verify

    found, outcomes = environment(device), verify(device, progress)
    failed = [outcome.part for outcome in outcomes if not outcome.passed]
    lines = [f"{name + ':':10}{value}" for name, value in found.items()] + [""]
    for outcome in outcomes:
        verdict = "ok" if outcome.passed else "FAILED"
        lines.append(f"{verdict:7}{outcome.part:13}{outcome.seconds:4.0f} s  {outcome.finding}")
    lines += ["", f"Failed: {', '.join(failed)}." if failed else "Every part passed."]
    values = {"environment": found, "parts": list(map(asdict, outcomes)), "passed": not failed}
    shared.report(values, lines, faults=bool(failed))


def _described(timing: "Timing") -> dict[str, object]:
    facts = {name: getattr(timing.stats, name) for name in ("split", "bottleneck", "verdict")}
    return {"images_per_second": timing.rate} | facts


def _lines(values: dict[str, Any]) -> Iterator[str]:
    if values["generated_sample"]:
        yield "No DATA was given, so this runs on a small sample set that is made by code."
    timed, skipped = values["timed_samples"], values["skipped"]
    failed = f"; {skipped:,} cannot be loaded" if skipped else ""
    yield (
        f"{timed:,} of {counted(values['samples'], 'sample')}, on "
        f"{counted(values['threads'], 'thread')}"
        f"{failed}"
    )
    for name, title in (_EPOCHS | {"torchvision": "torchvision"}).items():
        if found := values.get(name):
            ratio = f"  {found['ratio']:.1f} times torchvision" if "ratio" in found else ""
            yield f"{title + ':':14}{found['images_per_second']:9,.0f} images/s{ratio}"
    yield " " * 14 + "".join(f"{stage:>12}" for stage in values["first_epoch"]["split"])
    for name, title in _EPOCHS.items():
        yield f"{title + ':':14}" + "".join(f"{x:12.0%}" for x in values[name]["split"].values())
    if timed + skipped < values["samples"]:
        yield "Later epochs read a part that fits in memory, so storage shows in the first only."
    first, later = (values[name] for name in _EPOCHS)
    yield (first if first["bottleneck"] == "storage" else later)["verdict"]

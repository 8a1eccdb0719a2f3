"""Makes the pixels of recipes on the processor."""

import itertools
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing.util import Finalize
from typing import NamedTuple

import numpy as np

from feedline.cache.location import cache_root
from feedline.codecs.seek_store import SeekStore
from feedline.datasets.schema import IMAGES
from feedline.jit import status
from feedline.jit.kernel import EntryPoint, address_of
from feedline.ops import registry
from feedline.per_process import PerProcess
from feedline.plan.given import CALL
from feedline.plan.pipeline import Builder, Options, Pipeline
from feedline.runtime.workspace import Workspace
from feedline.torch.deferred.kernels import check_file, make_files
from feedline.torch.deferred.recipe import Recipe, Source
from feedline.torch.installed_pillow import pillow_rules
from feedline.transforms.base import Transform
from feedline.transforms.given import FollowPlans, LikePillow, PillowRules

_KEPT_SCRATCH = 96 << 20  # A workspace that has grown past this is given back.
_FILES_FOR_A_THREAD = 3
_REFRESH_SECONDS = 5  # between looks at what other workers have checked
_BYTES_HEADER = bytes.__basicsize__ - 1  # CPython keeps the contents right after it.


class View(NamedTuple):
    """An image to make, and where it goes."""

    recipe: Recipe
    out: int  # the address of room for it
    scaling: bytes = b""  # a call that makes it float32; without one it is uint8
    is_interleaved: bool = False


class IndexName(NamedTuple):
    """Names the seek index of a dataset whose files we cannot list."""

    identity: bytes
    files: int  # about how many


def following_plans(steps: Transform | None = None) -> Transform:
    """The step that runs recipes. If Pillow's rules are unknown, probes find what disagrees."""
    return LikePillow(pillow_rules() or PillowRules(exact_hue=True), (steps or FollowPlans(),))


class _Renderer:
    """What one process keeps from call to call."""

    def __init__(self) -> None:
        builder = Builder()
        builder.extend([following_plans()])
        self.pipeline = Pipeline(builder)
        self.stores: dict[IndexName, SeekStore] = {}
        self.idle: list[Workspace] = []
        self.whole: tuple[weakref.ref[Source], np.ndarray] | None = None  # the latest such decode

    @contextmanager
    def workspace(self) -> Iterator[Workspace]:
        """After an error it may hold a file, so it is not used again."""
        try:
            workspace = self.idle.pop()
        except IndexError:
            workspace = Workspace(Options(as_pillow=True), IMAGES, 0)
        yield workspace
        if workspace.scratch.memory.nbytes <= _KEPT_SCRATCH:
            self.idle.append(workspace)

    def address_of_store(self, store: SeekStore | None) -> int:
        """0 for a store that came through a fork, whose files belong to the parent."""
        return store.address if store and store in self.stores.values() else 0


_renderer = PerProcess(_Renderer)


def seek_store(name: IndexName, starts_pass: bool) -> SeekStore:
    """It stays open until the process ends, since a dataset may keep its deferred images.

    In a new pass a worker gets files that the others have checked, so it looks for those at once.
    """
    stores = _renderer.get().stores
    if name not in stores:
        store = SeekStore(cache_root(None), name.identity, name.files)
        store.open()
        Finalize(None, store.close, exitpriority=0)  # Workers do not run `atexit`.
        stores.setdefault(name, store)
    stores[name].refresh(after_seconds=0 if starts_pass else _REFRESH_SECONDS)
    return stores[name]


def is_sound(source: Source) -> bool:
    """Whether our decoders take the file. They leave to Pillow any that it might refuse."""
    assert source.store is not None
    file = _address(source.data), len(source.data), source.store.address
    with _renderer.get().workspace() as workspace:
        return _run(check_file, workspace, *file, source.size[0] * source.size[1]) == status.OK


def render(views: Sequence[View], threads: int = 1, decoded: np.ndarray | None = None) -> None:
    """Decodes each source once, and writes its views. `decoded` stands in for their one source."""
    renderer, by_source = _renderer.get(), dict[Source, list[View]]()
    for view in views:
        by_source.setdefault(view.recipe.source, []).append(view)
    file_records, view_records, lists = list[int](), list[int](), list[bytes]()
    for source, own in by_source.items():
        store = renderer.address_of_store(source.store)
        file_records += _address(source.data), len(source.data), store, len(lists), len(own)
        for recipe, out, scaling, is_interleaved in own:
            lists.append(calls := recipe.final_calls + scaling)
            channels = recipe.channels
            view_records += _address(calls), len(calls) // CALL.itemsize, out, *recipe.size
            view_records += channels, 4 if scaling else 1, channels if is_interleaved else 1
    records = np.array([0, *file_records, *view_records], np.int64)
    cursor = address_of(records)
    files, first_view = cursor + 8, cursor + 8 + 8 * len(file_records)
    arguments = address_of(renderer.pipeline.programs), files, len(by_source), first_view, cursor

    def work() -> None:
        with renderer.workspace() as workspace:
            if decoded is not None:
                workspace.give(0, decoded)
            if result := _run(make_files, workspace, *arguments):
                raise RuntimeError(
                    f"Feedline could not make an image that it had deferred (status {result}). "
                    "Please report this, and use PyTorch's own loader meanwhile."
                )
            if decoded is not None:
                workspace.sources["given"] = 0
                workspace.drop_row()

    helpers = min(threads, len(by_source) // _FILES_FOR_A_THREAD) - 1
    if helpers < 1:
        return work()
    with ThreadPoolExecutor(helpers, "feedline") as pool:
        started = [*map(pool.submit, itertools.repeat(work, helpers))]
        work()
        for helper in started:
            helper.result()


def pixels_of(recipe: Recipe, is_interleaved: bool = True) -> np.ndarray:
    """One image, made now: uint8 [H, W, C], or else [C, H, W].

    A source that is asked for again is decoded whole and kept, since more views may follow.
    """
    source, renderer, decoded = recipe.source, _renderer.get(), recipe.source.pixels
    source.decodes += 1
    if decoded is None and source.decodes > 1:
        whole = renderer.whole
        if whole is None or whole[0]() is not source:
            pixels = _made(Recipe(source, b"", source.size, "RGB"), True, None)
            whole = renderer.whole = weakref.ref(source), pixels
        decoded = whole[1]
    return _made(recipe, is_interleaved, decoded)


def _made(recipe: Recipe, is_interleaved: bool, decoded: np.ndarray | None) -> np.ndarray:
    (width, height), channels = recipe.size, recipe.channels
    shape = (height, width, channels) if is_interleaved else (channels, height, width)
    pixels = np.empty(shape, np.uint8)
    render([View(recipe, address_of(pixels), b"", is_interleaved)], decoded=decoded)
    return pixels


def _address(data: bytes) -> int:
    return id(data) + _BYTES_HEADER


def _run(kernel: EntryPoint, workspace: Workspace, *arguments: int) -> int:
    """Calls the kernel until it has all the memory and the other kernels that it needs."""
    while True:
        result = kernel(workspace.array, *arguments)
        if result == status.NO_ROOM:
            workspace.scratch.grow()
        elif result == status.UNCOMPILED:
            registry.DECODERS.fill()
            registry.TABLE.fill()
        else:
            return result

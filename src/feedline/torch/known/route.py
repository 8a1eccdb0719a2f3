"""Decides whether a loader can take the route for known datasets."""

from torch.utils.data import DataLoader, default_collate

from feedline.engine.engine import Engine
from feedline.errors import ConfigError
from feedline.torch.delivery import Delivery
from feedline.torch.installed_pillow import pillow_rules
from feedline.torch.introspection import Unfused, full_name
from feedline.torch.known.analysis import DatasetAnalysis
from feedline.torch.known.samplers import settled_batches
from feedline.torch.known.stream import Collation, Stream, stacked

_ONLY_SEEDING = (
    "timm.data.loader._worker_init",
    "lightning.fabric.utilities.seed.pl_worker_init_function",
)


class KnownRoute:
    """What one loader keeps from pass to pass. timm's loader has a subclass."""

    def __init__(self) -> None:
        self._analysis: DatasetAnalysis | None = None

    def __getstate__(self) -> dict[str, object]:
        """An analysis holds addresses, so a copy makes its own."""
        return vars(self) | {"_analysis": None}

    def iterator(self, loader: DataLoader, delivery: Delivery) -> Stream | None:
        """None if any of the script's own code has to run for a sample's image, or in a worker."""
        if not loader._auto_collation or not _can_do_without_workers(loader):
            return None
        analysis = self.analysis(loader)
        if analysis is None or (loader.num_workers and analysis.has_target_transform):
            return None
        if (collation := self.collation(loader, analysis)) is None:
            return None
        try:
            self.engine(analysis, collation, delivery, Stream.pins(loader))
        except ConfigError:  # The transform's own code will say what is wrong with it.
            return None
        return Stream(loader, self, analysis, delivery)

    def analysis(self, loader: DataLoader) -> DatasetAnalysis | None:
        """The dataset as it is now, or None if it is not wholly known."""
        known = self._analysis
        if known is None or known.dataset is not loader.dataset or not known.is_current():
            try:
                self._analysis = DatasetAnalysis(loader.dataset) if pillow_rules() else None
            except Unfused:
                self._analysis = None
        return self._analysis

    def collation(self, loader: DataLoader, analysis: DatasetAnalysis) -> Collation | None:
        """What replaces the collate_fn, or None if it has to run."""
        return Collation((), stacked) if loader.collate_fn is default_collate else None

    def engine(
        self, analysis: DatasetAnalysis, collation: Collation, delivery: Delivery, pinned: bool
    ) -> Engine:
        if delivery.gpu:
            return analysis.fused.engine(collation.steps, delivery.gpu)
        if collation.steps:  # They may end in a type that NumPy lacks.
            return analysis.fused.engine(collation.steps, "cpu")
        return analysis.fused.engine(pinned=pinned)


def _can_do_without_workers(loader: DataLoader) -> bool:
    """Whether threads can work ahead of the loop without anyone seeing a difference."""
    if not loader.num_workers:  # PyTorch then asks a sampler only when a batch is due.
        return bool(settled_batches(loader.batch_sampler))
    start = getattr(loader.worker_init_fn, "func", loader.worker_init_fn)
    return start is None or full_name(start) in _ONLY_SEEDING

"""`Dataset`: samples in a fixed order, and cheap views of them."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from feedline.datasets.core.mask_tables import MaskMapping, MaskTable
from feedline.datasets.core.open_args import Indexable, class_names
from feedline.datasets.core.read_raw import read_raw
from feedline.datasets.description import described, summary
from feedline.datasets.samples import Samples
from feedline.datasets.schema import Layer, Schema
from feedline.datasets.source import Source, digest
from feedline.datasets.views import relabel, selection
from feedline.datasets.views.base import Selected
from feedline.datasets.views.concat import Joined
from feedline.errors import BadSample, ConfigError, SampleError, abbreviate
from feedline.torch_habits import DATASET, no_attribute

if TYPE_CHECKING:
    from feedline.datasets.labels.imagenet import Space, Table

Indices = Sequence[int] | Sequence[bool] | np.ndarray

_MOST_NUMERALS = 1 << 20


class _OutOfRange(ConfigError, IndexError):
    """It is an `IndexError` too, so that iterating over a dataset ends."""


class Dataset:
    """A list of samples in a fixed order, which says where each one is stored.

    Make one with `feedline.open`. Its methods return new datasets over the same files, and so do
    `a + b` and indexing by a slice, a list of indices or booleans. One index reads that sample,
    without decoding its image.

    Example:
        ```python
        data = fl.open("photos")
        print(len(data), data.classes, data[0]["label"])
        first_hundred = data[:100]
        ```
    """

    def __init__(
        self, source: Source, weights: np.ndarray | None = None, one_hot_width: int | None = None
    ) -> None:
        self.source = source
        self.weights = weights  # None, or in what proportions a shuffled epoch draws the samples
        self.one_hot_width = one_hot_width

    def __len__(self) -> int:
        return len(self.source)

    # Hidden from type checkers, which would otherwise accept any misspelt name.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            if name in DATASET:
                raise no_attribute("A dataset", name, DATASET)
            return object.__getattribute__(self, name)  # raises what Python would have

    def __repr__(self) -> str:
        parts = [f"{len(self):,} samples"]
        if self._knows_classes:
            parts.append(f"{len(self.classes):,} classes")
        if self.has_masks:
            parts.append("masks")
        if self.schema.target_layer:
            parts.append("targets")
        if objects := self.schema.objects:
            parts.append("boxes")
            parts += [f"{objects.keypoint_count} keypoints"] if objects.keypoint_count else []
            parts += ["instance masks"] if objects.instances else []
        return f"<Dataset of {', '.join(parts + self.fields)}>"

    def __str__(self) -> str:
        """What `open` understood: the layout, classes and labels, and what it left out."""
        facts = summary(self.source, self.classes if self._knows_classes else [])
        return "\n".join([repr(self), *(f"  {name + ':':10}{words}" for name, words in facts)])

    @property
    def _knows_classes(self) -> bool:
        """Whether `classes` is at hand. Otherwise it may have to read every shard."""
        return bool(self.source.classes) or self.source.class_count is not None

    @cached_property
    def classes(self) -> list[str]:
        """The name of each label. Integer labels without names are called "0", "1" and so on."""
        count = self.source.find_class_count() or 0
        if self.source.classes or count > _MOST_NUMERALS:
            return list(self.source.classes)
        return [str(number) for number in range(count)]

    @cached_property
    def num_classes(self) -> int:
        """The length of `classes`, or else the largest label plus one, which may take a scan."""
        if self.source.classes or self.source.class_count is not None:
            return len(self.source.classes) or self.source.class_count or 0
        if not relabel.holds_classes(self.source):
            return 0
        labels = self.source.labels()
        return int(labels.max(initial=-1)) + 1 if labels.dtype.kind == "i" else 0

    @property
    def category_ids(self) -> np.ndarray:
        """The id that the annotations give each class, so `category_ids[labels]` are raw ids."""
        return np.array(self.source.category_ids or range(self.num_classes), np.int64)

    @property
    def labels(self) -> np.ndarray:
        """Every sample's label, before any `one_hot`. Your own source is read once for these."""
        return self.source.labels()

    @property
    def fields(self) -> list[str]:
        """The names of the columns that each sample has besides its label."""
        return list(self.source.fields)

    @property
    def schema(self) -> Schema:
        """The layers of pixels and the coordinates that each sample has."""
        return self.source.schema

    @property
    def has_masks(self) -> bool:
        """Whether each image has a segmentation mask."""
        return self.source.has_masks

    @property
    def identity(self) -> bytes:
        """Names the seek index, which all views of the same data share."""
        return self.source.identity

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the keys, labels and order, which is the same wherever the data is mounted."""
        return digest(self.source.fingerprint(), self.weights).hex()[:32]

    @overload
    def key(self, index: int | np.integer) -> str: ...
    @overload
    def key(self, index: Indexable) -> list[str]: ...
    def key(self, index: int | np.integer | Indexable) -> str | list[str]:
        """Returns the name of a sample's file or record, or a list of those names.

        Args:
            index: One index, or a list, array or tensor of them, such as `batch["index"]`.

        Example:
            ```python
            data = fl.open("photos")
            print(data.key(0), data.key([1, 2]))
            ```
        """
        # Any framework's arrays have `tolist`, which also fetches them from their device.
        given = index.tolist() if hasattr(index, "tolist") else index
        if isinstance(given, Integral):
            return self.source.key(self._position(int(given)))
        return [self.source.key(row) for row in self._rows(np.asarray(given)).tolist()]

    def layer_key(self, index: int, layer: Layer) -> str | None:
        """The file of a layer such as the sample's mask, if it has one of its own."""
        return self.source.layer_key(self._position(index), layer)

    def samples(self, indices: np.ndarray) -> Samples:
        """Where these samples are, for the loader."""
        # Some sources turn indices into addresses, so one out of range must never reach them.
        if len(indices) and not 0 <= indices.min() <= indices.max() < len(self):
            indices = self._rows(indices)
        if self.one_hot_width is not None:
            return relabel.one_hot(self.source, indices, self.one_hot_width)
        samples = self.source.samples(indices)
        if self.schema.objects is not None:
            samples.objects = self.source.objects(indices)
        return samples

    @overload
    def __getitem__(self, indices: int | np.integer) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, indices: slice | Indices) -> "Dataset": ...
    def __getitem__(
        self, indices: int | np.integer | slice | Indices
    ) -> "dict[str, Any] | Dataset":
        """A view, for a slice, indices or booleans.

        One index reads that sample: its "key", "label" and fields, and its "image" and any "mask",
        "target" or "objects" as they are stored. An image is then encoded bytes or an array.
        """
        if isinstance(indices, Integral | int | np.integer):
            return self._read(self._position(int(indices)))
        if isinstance(indices, slice):
            return self._select(np.arange(*indices.indices(len(self))))
        return self._select(self._rows(indices))

    def __add__(self, other: "Dataset") -> "Dataset":
        """The samples of both datasets in turn. They must have the same classes and fields."""
        if not isinstance(other, Dataset):
            return NotImplemented
        if self.one_hot_width != other.one_hot_width:
            raise ConfigError("These datasets differ in one_hot(). Join them first.")
        sources = [self.source, other.source]
        if any(source.classes for source in sources) and self.classes == other.classes:
            sources = [relabel.with_classes(source, self.classes) for source in sources]
        weights = None
        if self.weights is not None or other.weights is not None:
            weights = np.concatenate([self._weights_around_one(), other._weights_around_one()])
        return Dataset(Joined(sources), weights, self.one_hot_width)

    def split(
        self,
        *fractions: float | Sequence[float],
        group: selection.Group = None,
        stratify: bool = False,
        seed: int = 0,
    ) -> tuple["Dataset", ...]:
        """Divides the samples into a part for each fraction, and one for any remainder.

        A sample's part comes from a hash of its path from the root, so it stays there as files are
        added and on any machine. The sizes of the parts are therefore approximate.

        Args:
            *fractions: The share of the samples in each part.
            group: A field's name, or a function of that path. Samples with equal values stay in one
                part.
            stratify: Whether to divide each class exactly. Adding files can then move some samples.
            seed: Another number gives another split.

        Returns:
            A dataset for each part.

        Example:
            ```python
            train, val, test = fl.open("photos").split(0.8, 0.1)
            ```
        """
        shares = np.ravel(np.array(fractions, object)).tolist()
        rows, earlier = selection.split_rows(self.source, shares, group, stratify, seed)
        parts = tuple(map(self._select, rows))
        for part in parts[1:] if earlier else ():
            described(part.source, earlier=earlier)
        return parts

    def subsample(
        self, fraction: float | None = None, *, per_class: int | None = None, seed: int = 0
    ) -> "Dataset":
        """Returns a random part of each class. Give either `fraction` or `per_class`.

        Args:
            fraction: The share of each class to keep, rounded down.
            per_class: The most samples to keep of each class.
            seed: Another number gives another choice.

        Example:
            ```python
            five_shot = fl.open("photos").subsample(per_class=5)
            ```
        """
        return self._select(selection.subsample_rows(self.source, fraction, per_class, seed))

    def filter(self, keep: selection.Predicate | None = None, /, **values: object) -> "Dataset":
        """Returns the samples that have the given values and that `keep` accepts.

        Args:
            keep: A function that gets a mapping of a sample's "key", "label" and fields.
            **values: For `label` or a field, the value to keep or a list of them. A label is a
                class's name or number. The classes keep their numbers.

        Example:
            ```python
            data = fl.open("photos")
            pets = data.filter(label=["cat", "dog"])
            jpegs = data.filter(lambda sample: sample["key"].endswith(".jpg"))
            ```
        """
        return self._select(selection.filter_rows(self.source, keep, values))

    def map_labels(
        self, mapping: relabel.LabelMap, classes: Iterable[str] | None = None
    ) -> "Dataset":
        """Returns the same samples with new labels, to merge, rename or renumber classes.

        Args:
            mapping: A dict, a sequence indexed by the old label, or a function of the old label. A
                dict's keys, and any new labels, are numbers or names. It must cover every label
                that occurs.
            classes: The names of the new labels in order. Without it, new names are sorted.

        Example:
            ```python
            data = fl.open("photos").map_labels({"cat": "pet", "dog": "pet", "fox": "wild"})
            ```
        """
        if self.one_hot_width is not None:
            raise ConfigError("Map the labels before one_hot(), whose width they decide.")
        names = class_names(classes)
        return Dataset(
            relabel.mapped_labels(self.source, mapping, self.num_classes, names), self.weights
        )

    def numbered(self) -> "Dataset":
        """Returns the same samples, labelled by the numbers that their classes are named after.

        Folder "10" becomes label 10, where sorting the names "0" to "10" would make it 2.

        Example:
            ```python
            data = fl.open("digits").numbered()
            ```
        """
        if others := [name for name in self.classes if not name.isdecimal()]:
            raise ConfigError(
                f"The classes {abbreviate(others)} are not numbers. Use map_labels()."
            )
        return self.map_labels([int(name) for name in self.classes])

    def imagenet_labels(
        self, to: "Space", origin: "Space | None" = None, table: "Table | None" = None
    ) -> "Dataset":
        """Returns the same samples with their labels in another of ImageNet's numberings.

        Args:
            to: "caffe" is the rank among the sorted WordNet ids, as in PyTorch. "slim" is that plus
                one. "shufflenet" is the devkit's id less one.
            origin: The numbering that the labels have now. It is needed unless the classes are
                named by WordNet ids.
            table: A file that lists all 1,000 ids. It is needed if the class names are only some of
                those ids and, with the devkit's numbers, for "shufflenet".

        Example:
            ```python
            data = fl.open(["photos/cat/0.jpg"], label=[281]).imagenet_labels("slim", "caffe")
            ```
        """
        from feedline.datasets.labels import imagenet  # Opening a dataset does not need it.

        mapping, classes = imagenet.label_map(self.source.classes, to, origin, table)
        width = imagenet.COUNT + (to == "slim")
        return self.map_labels(mapping, classes or map(str, range(width)))

    def map_masks(
        self,
        mapping: MaskMapping | Sequence[int] | None = None,
        classes: Iterable[str] | None = None,
        default: int | None = None,
        *,
        threshold: int | None = None,
    ) -> "Dataset":
        """Returns the same samples with the values or colours of their masks turned into class ids.

        Args:
            mapping: A dict from a value, or a (red, green, blue) colour, to its id. It may also be
                a sequence indexed by the value.
            classes: The names of the ids in order.
            default: The id of whatever the mapping lacks. Without it, that is an error of the
                sample.
            threshold: In place of a mapping, it makes the values below it 0 and the rest 1. A
                colour then has the value of its brightest channel.

        Example:
            ```python
            data = fl.open("scenes", image="images", mask="masks")
            two_classes = data.map_masks(threshold=128)
            painted = data.map_masks({(0, 0, 0): 0, (255, 0, 0): 1}, default=255)
            ```
        """
        if not self.has_masks:
            raise ConfigError("This dataset has no masks to map. Open it with mask=.")
        if threshold is not None:
            usable = isinstance(threshold, Integral) and 0 < threshold <= 65535
            if not usable or mapping is not None or default is not None:
                raise ConfigError(
                    "threshold= is a whole number from 1 to 65535, "
                    "and takes the place of a mapping and default=."
                )
            table = MaskTable.of_threshold(threshold)
        elif mapping is None:
            raise ConfigError("map_masks needs a mapping, or threshold= for masks of two classes.")
        else:
            pairs = mapping if isinstance(mapping, Mapping) else dict(enumerate(mapping))
            table = MaskTable.of(pairs, default)
        source = relabel.MasksMapped(self.source, table, class_names(classes))
        source.samples(np.arange(min(len(self), 1))).close()  # refuses a table that cannot follow
        return Dataset(source, self.weights, self.one_hot_width)

    def one_hot(self, num_classes: int | None = None) -> "Dataset":
        """Returns the same samples with their labels as one-hot float32 rows.

        Args:
            num_classes: The width of a row. None is the dataset's number of classes.

        Example:
            ```python
            data = fl.open("photos").one_hot()
            ```
        """
        width = self.num_classes if num_classes is None else num_classes
        if self.schema.objects is not None or self.source.label_form not in (None, ("i", ())):
            raise ConfigError(
                "one_hot() needs one class for each sample, which these labels are not."
            )
        if not isinstance(width, Integral) or width < 1:
            raise ConfigError(f"one_hot() needs at least one class, not {width!r}.")
        if self.source.holds_labels:
            labels = np.where(self.source.faulty(), 0, self.labels)
            relabel.refuse_outside(labels, int(width), self.key)
        return Dataset(self.source, self.weights, int(width))

    def balanced(self) -> "Dataset":
        """Returns the same samples, weighted so that every class is drawn equally often.

        It takes effect with `shuffle=True`. An epoch keeps its length, and draws with replacement.

        Example:
            ```python
            data = fl.open("photos").balanced()
            loader = fl.Loader(data, [T.RandomResizedCrop(224)], 64, shuffle=True)
            ```
        """
        labels = selection.class_labels(self.source, "balanced()")
        valid = ~self.source.faulty()
        _, classes, sizes = np.unique(labels[valid], return_inverse=True, return_counts=True)
        # A damaged record is no class of its own, and is drawn as often as the average sample.
        weights = np.full(len(self), len(sizes) / max(len(classes), 1))
        weights[valid] = 1 / sizes[classes]
        return self.weighted(weights)

    def weighted(self, weights: str | Sequence[float] | np.ndarray) -> "Dataset":
        """Returns the same samples with weights, as PyTorch's `WeightedRandomSampler` has them.

        It takes effect with `shuffle=True`. An epoch keeps its length, and draws with replacement.

        Args:
            weights: A number for each sample, or the name of a field that holds them. They cannot
                be negative, and need not add up to 1.

        Example:
            ```python
            data = fl.open("photos")
            more_of_the_first_class = data.weighted(np.where(data.labels == 0, 3.0, 1.0))
            ```
        """
        given = self.source.column(weights) if isinstance(weights, str) else weights
        array = np.asarray(given if hasattr(given, "__array__") else list(given))
        if array.shape != (len(self),) or array.dtype.kind not in "biuf":
            raise ConfigError(f"weighted() needs a number for each of the {len(self):,} samples.")
        array = array.astype(np.float64)
        if not ((array >= 0).all() and 0 < array.sum() < np.inf):
            raise ConfigError("Weights must be finite and not negative, and not all zero.")
        return Dataset(self.source, array, self.one_hot_width)

    def _read(self, index: int) -> dict[str, object]:
        with closing(read_raw(self.samples(np.array([index])))) as rows:
            raw = next(rows)
            if isinstance(raw, BadSample):
                raise SampleError(self.key(index), str(raw), index)
            layers = dict(zip(self.schema.layer_names, raw.layers, strict=False))
            sample = {"key": self.key(index), **layers, **raw.read_columns()}
        if self.schema.objects is not None:
            sample["objects"] = self.source.objects_of(index)
        return sample

    def _select(self, rows: np.ndarray) -> "Dataset":
        weights = None if self.weights is None or len(rows) == 0 else self.weights[rows]
        view = Dataset(Selected(self.source, rows), None, self.one_hot_width)
        return view if weights is None else view.weighted(weights)

    def _position(self, index: int) -> int:
        if not -len(self) <= index < len(self):
            raise _OutOfRange(f"The index {index} is outside a dataset of {len(self):,} samples.")
        return range(len(self))[index]

    def _rows(self, indices: Indices) -> np.ndarray:
        array = np.asarray(indices)
        if array.dtype == bool and array.shape == (len(self),):
            return np.flatnonzero(array)
        if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
            raise ConfigError("Index a dataset by a slice, integers, or a boolean for each sample.")
        if array.size:
            for extreme in (array.min(), array.max()):
                self._position(int(extreme))  # raises if it is out of range
        return array.astype(np.int64) % max(len(self), 1)

    def _weights_around_one(self) -> np.ndarray:
        """The weights scaled to a mean of 1, so that joined datasets keep their shares."""
        return np.ones(len(self)) if self.weights is None else self.weights / self.weights.mean()

"""Tensors that note scaling and stacking without doing them.

A deferred tensor has no storage, so code that gets round `__torch_function__` cannot read unfilled
memory: it reaches `__torch_dispatch__`, or it raises. When its values are made, it turns into a
plain tensor in place.
"""

import math
import sys
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache, partial
from typing import Any, ClassVar, NamedTuple, SupportsIndex

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from feedline.plan.given import Change, packed
from feedline.runtime.buffers import POOLED_BYTES
from feedline.torch.deferred.disguise import Disguised
from feedline.torch.deferred.fetch import Fetch, note_forced, this_thread
from feedline.torch.deferred.recipe import Recipe
from feedline.torch.deferred.render import View, pixels_of, render

_CPU = torch.device("cpu")
_LARGEST_VALUE = 1e4  # Past this, one scale and shift could round otherwise than torch's steps.
_NO_STORAGE = (
    "Feedline has not made this tensor's values yet, and this call reads its memory directly. "
    "Pass `tensor.detach()` in its place."
)


class Arithmetic(NamedTuple):
    """One step on a float image: "add", "sub", "mul" or "div"."""

    name: str
    values: tuple[float, ...]  # one, or one for each channel
    shape: tuple[int, ...] | None = None  # if they were a tensor


class Row(NamedTuple):
    """One image of a deferred tensor."""

    recipe: Recipe
    steps: tuple[Arithmetic, ...] = ()


@lru_cache(1024)
def scaling_of(steps: tuple[Arithmetic, ...]) -> bytes | None:
    """The call that does all the steps to a uint8 image, or None if they go too far for that."""
    scales, shifts = [1.0] * 3, [0.0] * 3
    for name, values, _ in steps:
        for c, value in enumerate(values * (3 // len(values))):
            if name in ("add", "sub"):
                shifts[c] += value if name == "add" else -value
            else:
                factor = value if name == "mul" else 1 / value if value else math.inf
                scales[c], shifts[c] = scales[c] * factor, shifts[c] * factor
            if not abs(scales[c]) * 255 + abs(shifts[c]) <= _LARGEST_VALUE:
                return None
    return packed(Change.SCALE, *scales, *shifts)


class Pending:
    """The values of a deferred tensor and of its aliases: images of one shape, perhaps stacked."""

    def __init__(
        self,
        rows: Sequence[Row | None],
        shape: tuple[int, ...],
        dtype: torch.dtype,
        is_interleaved: bool = False,
    ) -> None:
        self.rows, self.shape, self.dtype = rows, torch.Size(shape), dtype
        self.is_interleaved = is_interleaved  # [C, H, W] with the strides of [H, W, C]
        self.out: torch.Tensor | None = None  # If this is set early, rows that are None are in it.
        self.is_made = False
        self.is_stacked = False  # into another, so that it is probably never needed itself
        self.aliases: list[weakref.ref[DeferredTensor]] = []
        self.fetch_number = -1
        if (fetch := this_thread.fetch) is not None:
            self.fetch_number = fetch.number
            fetch.tensors.append(weakref.ref(self))

    def views(self, fetch: Fetch | None) -> list[View]:
        """Allocates the values, and says where each image goes in them."""
        if self.out is None:
            shape = (*self.shape[1:], self.shape[0]) if self.is_interleaved else self.shape
            out = _empty(fetch, shape, self.dtype)
            self.out = out.permute(2, 0, 1) if self.is_interleaved else out
        start, step = self.out.data_ptr(), self.out.nbytes // len(self.rows)
        return [
            View(row.recipe, start + step * number, self.scaling(row), self.is_interleaved)
            for number, row in enumerate(self.rows)
            if row is not None
        ]

    def scaling(self, row: Row) -> bytes:
        return b"" if self.dtype == torch.uint8 else scaling_of(row.steps) or b""

    def values(self) -> torch.Tensor:
        """Makes the values now, if they are not made."""
        if not self.is_made:
            fetch, is_stack = this_thread.fetch, len(self.shape) > 3
            if fetch is not None and (fetch.is_collating or is_stack):
                # The others will be wanted next, and may share sources with this one.
                alike = (p for p in unmade(fetch) if (len(p.shape) > 3) == is_stack)
                make({self, *alike} if fetch.is_collating else [self])
            elif is_stack:
                make([self])
            else:
                self._make_exactly()
        assert self.out is not None
        return self.out

    def _make_exactly(self) -> None:
        """Leaves the arithmetic to torch. Later code may turn the floats back into levels."""
        (row,) = self.rows
        assert row is not None
        note_forced(row.recipe.source)
        out = torch.from_numpy(pixels_of(row.recipe, self.is_interleaved))
        out = (out.permute(2, 0, 1) if self.is_interleaved else out).to(self.dtype)
        self.out, self.rows, self.is_made = run_steps(out, row.steps), (), True

    def make_plain(self) -> None:
        """Turns every alias into a plain tensor. This is not safe inside `__torch_dispatch__`."""
        values = self.values()
        aliases, self.aliases = self.aliases, []
        for reference in aliases:
            if (alias := reference()) is not None:
                torch._C._swap_tensor_impl(alias, values.detach())
                alias.__class__ = alias.plain
                del alias._pending


def _empty(fetch: Fetch | None, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    if fetch is None:
        return torch.empty(shape, dtype=dtype, device="cpu")
    return (fetch.batch_pool if len(shape) > 3 else fetch.image_pool).empty(shape, dtype)


def _alive(fetch: Fetch) -> list[Pending]:
    return [pending for reference in fetch.tensors if (pending := reference()) is not None]


def unmade(fetch: Fetch) -> list[Pending]:
    """The fetch's tensors that are alive, and that are not just a part of a stack."""
    return [p for p in _alive(fetch) if not (p.is_made or p.is_stacked)]


def make(pendings: Iterable[Pending]) -> None:
    """Makes them together, so that each source is decoded once."""
    fetch, pendings = this_thread.fetch, [*pendings]
    if views := [view for pending in pendings for view in pending.views(fetch)]:
        render([v for v in views if v.recipe.source.pixels is None], fetch.threads if fetch else 1)
        for view in views:
            if (pixels := view.recipe.source.pixels) is not None:
                render([view], decoded=pixels)
    for pending in pendings:
        pending.rows, pending.is_made = (), True


def make_all(fetch: Fetch, with_stacked: bool = False) -> None:
    """Makes the fetch's tensors. Those that are in a stack are left, unless `with_stacked`."""
    make([p for p in _alive(fetch) if not p.is_made] if with_stacked else unmade(fetch))
    for pending in _alive(fetch):
        if pending.is_made:
            pending.make_plain()
    fetch.tensors = [r for r in fetch.tensors if (p := r()) is not None and not p.is_made]


class _DisguisedTensor(Disguised, type(torch.Tensor)):  # type: ignore[misc]
    """Tensors have a metaclass of their own."""


class DeferredTensor(torch.Tensor, metaclass=_DisguisedTensor):
    """A uint8 or float32 image, or a stack of them, whose values are not made yet."""

    plain: ClassVar[Any] = torch.Tensor
    _pending: Pending

    @classmethod
    def of(cls, pending: Pending) -> "DeferredTensor":
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, pending.shape, dtype=pending.dtype, device=_CPU
        )
        # A few calls go straight to the storage, and would follow its null pointer.
        torch._C._set_storage_access_error_msg(tensor, _NO_STORAGE)
        tensor._pending = pending
        pending.aliases.append(weakref.ref(tensor))
        return tensor

    # Transforms read these often, and going through `__torch_function__` is ten times slower.
    shape = property(lambda self: self._pending.shape)
    ndim = property(lambda self: len(self._pending.shape))
    dtype = property(lambda self: self._pending.dtype)
    device = property(lambda self: _CPU)

    def as_subclass(self, cls: type) -> torch.Tensor:
        if pending_of(self) is not None and (deferred := _deferred_class(cls)) is not None:
            return deferred.of(self._pending)
        make_plain([self])
        return self.as_subclass(cls)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        make_plain([self])
        return self.__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, object]) -> torch.Tensor:
        make_plain([self])
        return self.__deepcopy__(memo)

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func not in _NEED_NO_VALUES:
            if (note := _NOTES.get(func)) is not None and this_thread.fetch is not None:
                try:
                    if (result := note(*args, **kwargs)) is not None:
                        return result
                except TypeError:  # These are not the arguments that we know.
                    pass
            if make_plain(tree_leaves((args, kwargs))):
                return func(*args, **kwargs)
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(
        cls,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        args, kwargs = tree_map_only(
            DeferredTensor, lambda tensor: tensor._pending.values(), (args, kwargs or {})
        )
        return func(*args, **kwargs)


_NEED_NO_VALUES = {
    *(getattr(torch.Tensor, name) for name in ("size", "dim", "numel", "is_floating_point")),
    *(
        getattr(torch.Tensor, name).__get__
        for name in ("requires_grad", "layout", "is_cuda", "is_cpu", "is_nested", "is_sparse")
    ),
    torch.Tensor.__len__,
    torch.is_floating_point,
}


def make_plain(values: Iterable[object]) -> bool:
    """Returns whether any of them was deferred."""
    pendings = [value._pending for value in values if isinstance(value, DeferredTensor)]
    for pending in pendings:
        pending.make_plain()
    return bool(pendings)


def _deferred_class(plain: type) -> type[DeferredTensor] | None:
    if plain is torch.Tensor:
        return DeferredTensor
    tv_tensors = sys.modules.get("torchvision.tv_tensors")
    # Before it had `wrap`, torchvision would turn plain results into our class.
    is_image = tv_tensors is not None and plain is tv_tensors.Image and hasattr(plain, "wrap")
    return _deferred_tv_image(plain) if is_image else None


@cache
def _deferred_tv_image(image_class: Any) -> type[DeferredTensor]:
    class DeferredTvImage(DeferredTensor, image_class):
        plain = image_class
        wrap = image_class.wrap

    return DeferredTvImage


def pending_of(tensor: object) -> Pending | None:
    """What the tensor stands for, if more can still be noted on it."""
    if not isinstance(tensor, DeferredTensor) or tensor._pending.out is not None:
        return None
    # One from an earlier fetch is in a dataset's cache, and is better made once.
    if this_thread.fetch is None or this_thread.fetch.number != tensor._pending.fetch_number:
        return None
    if type(tensor) is not DeferredTensor:  # `set_return_type` changes the class of results.
        helpers = sys.modules["torchvision.tv_tensors._torch_function_helpers"]
        if helpers._must_return_subclass():
            return None
    return tensor._pending


def from_image(recipe: Recipe, as_floats: bool) -> DeferredTensor:
    """What torchvision's `to_tensor` gives, or else its `pil_to_tensor`."""
    shape = recipe.channels, recipe.size[1], recipe.size[0]
    if as_floats:
        return DeferredTensor.of(Pending([Row(recipe, _TO_UNIT)], shape, torch.float32))
    return DeferredTensor.of(Pending([Row(recipe)], shape, torch.uint8, is_interleaved=True))


_TO_UNIT = (Arithmetic("div", (255,)),)


def _copied(pending: Pending, dtype: torch.dtype) -> Pending:
    return Pending(pending.rows, pending.shape, dtype, pending.is_interleaved)


def _clone(tensor: Any) -> torch.Tensor | None:
    pending = pending_of(tensor)
    return pending and type(tensor).of(_copied(pending, pending.dtype))


def _to(tensor: Any, dtype: object = None, *, memory_format: object = None) -> torch.Tensor | None:
    pending = pending_of(tensor)
    if pending is None or (memory_format is not None and pending.is_interleaved):
        return None
    if memory_format not in (None, torch.contiguous_format):
        return None
    if dtype is None or dtype is pending.dtype:
        return tensor
    return type(tensor).of(_copied(pending, torch.float32)) if dtype is torch.float32 else None


def _float(tensor: Any) -> torch.Tensor | None:
    return _to(tensor, torch.float32) if type(tensor) is DeferredTensor else None


def _contiguous(tensor: Any) -> torch.Tensor | None:
    pending = pending_of(tensor)
    if pending is None or type(tensor) is not DeferredTensor:
        return None
    if not pending.is_interleaved:
        return tensor
    channels, height, width = pending.shape  # With a side of one, it may be contiguous already.
    is_copied = channels > 1 and height * width > 1
    return tensor.of(Pending(pending.rows, pending.shape, pending.dtype)) if is_copied else None


def _requires_grad(tensor: Any, requires_grad: bool = True) -> torch.Tensor | None:
    return tensor if requires_grad is False else None


def _step(name: str, operand: Any, channels: int) -> Arithmetic | None:
    if type(operand) in (int, float):
        return Arithmetic(name, (operand,))
    if type(operand) is not torch.Tensor or operand.dtype != torch.float32:
        return None
    shape = tuple(operand.shape)
    if shape not in ((), (1, 1, 1), (channels, 1, 1)) or operand.requires_grad:
        return None
    return Arithmetic(name, tuple(operand.flatten().tolist()), shape) if operand.is_cpu else None


def _arithmetic(name: str, in_place: bool, tensor: Any, operand: object) -> torch.Tensor | None:
    if (pending := pending_of(tensor)) is None:
        return None
    # Of these steps, only a division turns uint8 into floats whatever the operand.
    gives_floats = name == "div" and not in_place and torch.get_default_dtype() == torch.float32
    if pending.dtype == torch.uint8 and not gives_floats:
        return None
    step = _step(name, operand, pending.shape[-3])
    return step and _with_steps(tensor, (step,), in_place)


def _with_steps(tensor: Any, steps: tuple[Arithmetic, ...], in_place: bool) -> torch.Tensor | None:
    """Needs `pending_of` to have found the tensor's values."""
    pending = tensor._pending
    rows = [Row(row.recipe, row.steps + steps) for row in pending.rows]
    if not all(scaling_of(row.steps) for row in rows):
        return None
    if in_place:
        pending.rows, pending.is_stacked = rows, False
        # A step on one of torchvision's images gives a plain tensor that shares its values.
        return tensor if type(tensor) is DeferredTensor else DeferredTensor.of(pending)
    return DeferredTensor.of(Pending(rows, pending.shape, torch.float32, pending.is_interleaved))


def normalize(tensor: Any, mean: object, std: object, inplace: bool = False) -> torch.Tensor | None:
    """torchvision's `normalize`, which would make and check two small tensors for each image."""
    pending = pending_of(tensor)
    if pending is None or type(tensor) is not DeferredTensor or pending.dtype != torch.float32:
        return None
    means, stds = _per_channel(mean), _per_channel(std)
    fits = {len(means), len(stds)} <= {1, pending.shape[-3]}
    return _with_steps(tensor, normalizing(means, stds), inplace) if fits else None


def _per_channel(values: Any) -> tuple[float, ...]:
    """The numbers of a list, an array or a tensor, or none if it holds anything else."""
    if type(values) is np.ndarray or (_is_ordinary(values) and values.ndim == 1):
        values = values.tolist()
    is_plain = isinstance(values, list | tuple) and {*map(type, values)} <= {float, int}
    return tuple(values) if is_plain else ()


def normalizing(mean: tuple[float, ...], std: tuple[float, ...]) -> tuple[Arithmetic, ...]:
    return Arithmetic("sub", mean, (len(mean), 1, 1)), Arithmetic("div", std, (len(std), 1, 1))


def run_steps(values: torch.Tensor, steps: Iterable[Arithmetic]) -> torch.Tensor:
    """Does them in torch, in place."""
    for name, numbers, shape in steps:
        operand = numbers[0] if shape is None else values.new_tensor(numbers).view(shape)
        getattr(values, f"{name}_")(operand)
    return values


def stack(tensors: Sequence[Any], dim: int = 0) -> torch.Tensor | None:
    """`torch.stack`, or None if torch has to do it. Plain tensors among them are copied now."""
    fetch = this_thread.fetch
    if fetch is None or dim != 0 or type(tensors) not in (list, tuple):
        return None
    pendings = [*map(pending_of, tensors)]
    plain = [tensor for tensor, pending in zip(tensors, pendings, strict=True) if pending is None]
    make_plain(plain)
    if not all(map(_is_ordinary, plain)):
        return None
    forms = {(tensor.shape, tensor.dtype) for tensor in tensors}
    shape, dtype = forms.pop()
    if forms or (plain and len(tensors) * plain[0].nbytes < POOLED_BYTES):
        return None
    stacked_shape = len(tensors), *shape
    if len(plain) == len(tensors):
        return torch.stack(tensors, out=fetch.batch_pool.empty(stacked_shape, dtype))
    rows: list[Row | None] = []
    result = Pending(rows, stacked_shape, dtype)
    if plain:
        result.out = fetch.batch_pool.empty(stacked_shape, dtype)
    for number, (tensor, pending) in enumerate(zip(tensors, pendings, strict=True)):
        if pending is None or pending.is_made:
            assert result.out is not None
            result.out[number] = tensor
            rows += [None] * math.prod(shape[:-3])
        else:
            rows += pending.rows
            pending.is_stacked = True
    return DeferredTensor.of(result)


def _is_ordinary(tensor: Any) -> bool:
    if type(tensor) is not torch.Tensor or tensor.is_nested or tensor.is_quantized:
        return False
    return tensor.is_cpu and tensor.layout == torch.strided and not tensor.requires_grad


# Each gives the deferred result of one of torch's functions, or None if it needs the values.
_NOTES: dict[object, Callable[..., torch.Tensor | None]] = {
    torch.stack: stack,
    torch.Tensor.clone: _clone,
    torch.Tensor.contiguous: _contiguous,
    torch.Tensor.float: _float,
    torch.Tensor.requires_grad_: _requires_grad,
    torch.Tensor.to: _to,
}
_NOTES |= {
    getattr(torch.Tensor, name + suffix): partial(_arithmetic, name, suffix == "_")
    for name in ("add", "sub", "mul", "div")
    for suffix in ("", "_")
}

"""The functions of Pillow, torchvision and torch that are replaced for the length of a fetch.

Each replacement calls the original unless its own thread is in a fetch, so other threads see no
difference. A script that has bound an original to a name of its own still gets the right result,
since that call asks for the pixels.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, partial, wraps
from typing import Any, NamedTuple

import torch
from PIL import Image, ImageEnhance, ImageOps
from torch.utils.data._utils.collate import default_collate_fn_map

from feedline.per_process import process_lock
from feedline.torch.deferred import calls, tensor
from feedline.torch.deferred.fetch import Fetch, this_thread
from feedline.torch.deferred.image import (
    deferred_call,
    from_recipe,
    make_plain,
    make_small_images,
    opening,
    recipe_of,
    recipe_of_pixels,
)
from feedline.torch.introspection import full_name

_Function = Callable[..., Any]

_MOST_EXTRA_BYTES = 64 << 20
_TORCHVISION = "torchvision.transforms"


def _trying(defer: _Function, original: _Function) -> _Function:
    """A function that gives what `defer` does, or the original's result if that is None."""

    @wraps(original)
    def function(*args: Any, **kwargs: Any) -> Any:
        result = defer(*args, **kwargs) if args and this_thread.fetch is not None else None
        return original(*args, **kwargs) if result is None else result

    vars(function)["__prepare_scriptable__"] = lambda: original  # what `torch.jit.script` compiles
    return function


def _to_tensor(rule: calls.Rule, image: object, *more: object, **named: object) -> Any:
    as_floats, fetch = rule is calls.to_tensor, this_thread.fetch
    if more or named or (as_floats and torch.get_default_dtype() != torch.float32):
        return None
    recipe = None if fetch is None else recipe_of(image) or recipe_of_pixels(image, fetch)
    if fetch is None or recipe is None or not rule.agrees:
        return None
    fetch.tally.rules.add(rule.name)
    fetch.extra_bytes -= recipe.size[0] * recipe.size[1] * recipe.channels * (4 if as_floats else 1)
    return tensor.from_image(recipe, as_floats)


def _normalize(original: _Function, *args: Any, **kwargs: Any) -> torch.Tensor | None:
    is_deferred = isinstance(args[0], tensor.DeferredTensor)
    try:
        return tensor.normalize(*args, **kwargs) if is_deferred and _normalizes(original) else None
    except TypeError:  # These are not the arguments that we know.
        return None


@cache
def _normalizes(original: _Function) -> bool:
    """The probe of one of torchvision's `normalize` functions."""
    values = torch.linspace(0, 1, 60, dtype=torch.float32, device="cpu").view(3, 4, 5)
    settings = (0.1, 0.5, 0.7), (0.2, 0.3, 0.9)
    theirs = original(values, *settings)
    return torch.equal(theirs, tensor.run_steps(values.clone(), tensor.normalizing(*settings)))


def _collate_tensors(batch: Any, **options: object) -> torch.Tensor | None:
    """Batches without images are left to PyTorch."""
    fetch = this_thread.fetch
    is_large = fetch is not None and fetch.tally.deferred and batch[0].ndim > 1
    return tensor.stack(batch) if is_large or tensor.pending_of(batch[0]) else None


def _limit_memory(fetch: Fetch) -> None:
    """A batch of large files would take far more memory than the samples made from them."""
    if fetch.extra_bytes > _MOST_EXTRA_BYTES:
        tensor.make_all(fetch)
        make_small_images(fetch)
        fetch.extra_bytes = 0


@cache
def _deferred_enhancer(plain: Any) -> type:
    class DeferredEnhancer(plain):
        """Pillow's enhancer, for a deferred image. It makes its `degenerate` only if asked."""

        @cached_property
        def degenerate(self) -> Image.Image:
            image = from_recipe(self._recipe)
            image.info = self._info
            make_plain(image)
            return plain(image).degenerate

        def enhance(self, factor: float) -> Image.Image:
            # Code may have replaced either image, or changed one in place.
            is_untouched = recipe_of(self.image) is self._recipe and "degenerate" not in vars(self)
            result = is_untouched and deferred_call(calls.ENHANCE[plain], self.image, factor)
            return result or super().enhance(factor)

    return DeferredEnhancer


def _enhancing(plain: type, original: _Function) -> _Function:
    @wraps(original)
    def start(self: Any, image: Image.Image) -> None:
        recipe = recipe_of(image) if type(self) is plain and this_thread.fetch else None
        # For a grey image, `Color` blends the image with itself, and not with a copy.
        if recipe is None or (plain is ImageEnhance.Color and recipe.mode == "L"):
            return original(self, image)
        self.image, self._recipe, self._info = image, recipe, image.info.copy()
        self.__class__ = _deferred_enhancer(plain)

    return start


class _Hook(NamedTuple):
    """One replaced attribute of a module or class, or one replaced entry of a dict."""

    owner: Any
    name: Any
    original: Any
    replacement: Any

    def current(self) -> object:
        return (self.owner if type(self.owner) is dict else vars(self.owner)).get(self.name)

    def swap(self, old: object, new: object) -> None:
        """Leaves alone whatever somebody else has put there."""
        if self.current() is old:
            if type(self.owner) is dict:
                self.owner[self.name] = new
            else:
                setattr(self.owner, self.name, new)


def _function_hook(module: str, name: str, home: str, defer: _Function) -> Iterator[_Hook]:
    """Nothing, if the module is not loaded or the function is not the one that `home` defines."""
    original = getattr(sys.modules.get(module), name, None)
    if original is not None and full_name(original) == f"{home}.{name}":
        yield _Hook(sys.modules[module], name, original, _trying(defer, original))


@cache
def _hooks(*loaded_modules: bool) -> list[_Hook]:
    """The arguments only tell the cache when torchvision has been imported since."""
    hooks = []
    for format in calls.DECODE:
        factory, accepts = original = Image.OPEN[format]
        hooks.append(
            _Hook(Image.OPEN, format, original, (opening(factory, _limit_memory), accepts))
        )
    for enhancer in calls.ENHANCE:
        start = vars(enhancer)["__init__"]
        hooks.append(_Hook(enhancer, "__init__", start, _enhancing(enhancer, start)))
    collate = default_collate_fn_map[torch.Tensor]
    if full_name(collate) == "torch.utils.data._utils.collate.collate_tensor_fn":
        replacement = _trying(_collate_tensors, collate)
        hooks.append(_Hook(default_collate_fn_map, torch.Tensor, collate, replacement))
    on_images = f"{_TORCHVISION}._functional_pil"
    for module, names in (
        (ImageOps.__name__, ("expand", "equalize", "autocontrast")),
        (on_images, ("adjust_hue", "to_grayscale")),
    ):
        for name in names:
            defer = partial(deferred_call, getattr(calls, name))
            hooks += _function_hook(module, name, module, defer)
    v1, v2 = f"{_TORCHVISION}.functional", f"{_TORCHVISION}.v2.functional"
    hooks += _function_hook(v1, "to_tensor", v1, partial(_to_tensor, calls.to_tensor))
    for module in v1, v2, f"{v2}._type_conversion":
        defer = partial(_to_tensor, calls.pil_to_tensor)
        hooks += _function_hook(module, "pil_to_tensor", v1, defer)
    if normalize := getattr(sys.modules.get(v1), "normalize", None):
        hooks += _function_hook(v1, "normalize", v1, partial(_normalize, normalize))
    return [*hooks, *_v2_hooks(v2)]


def _v2_hooks(v2: str) -> Iterator[_Hook]:
    """torchvision's v2 functions look their kernels up in a table, by the type of the image."""
    registry = getattr(sys.modules.get(f"{v2}._utils"), "_KERNEL_REGISTRY", {})
    tables = {function.__name__: kernels for function, kernels in registry.items()}
    for rule, kernel_name in (
        (calls.adjust_hue, f"{_TORCHVISION}._functional_pil.adjust_hue"),
        (calls.permute_channels, f"{v2}._color._permute_channels_image_pil"),
    ):
        kernel = tables.get(rule.name, {}).get(Image.Image)
        if full_name(kernel) == kernel_name:
            replacement = _trying(partial(deferred_call, rule), kernel)
            yield _Hook(tables[rule.name], Image.Image, kernel, replacement)
    normalize = tables.get("normalize", {}).get(torch.Tensor)
    if full_name(normalize) == f"{v2}._misc.normalize_image":
        replacement = _trying(partial(_normalize, normalize), normalize)
        yield _Hook(tables["normalize"], torch.Tensor, normalize, replacement)


class _Installed:
    """The hooks that are in place, and the number of fetches that rely on them."""

    lock = process_lock()
    hooks: Sequence[_Hook] = ()
    users = 0


@contextmanager
def deferring(fetch: Fetch) -> Iterator[None]:
    """Inside the block, the images that this thread opens are deferred."""
    outer = this_thread.fetch
    with _Installed.lock.get():
        _Installed.users += 1
    try:
        with _Installed.lock.get():
            if not _Installed.hooks:
                loaded = _TORCHVISION in sys.modules, f"{_TORCHVISION}.v2" in sys.modules
                _Installed.hooks = _hooks(*loaded)
                for hook in _Installed.hooks:
                    hook.swap(hook.original, hook.replacement)
        this_thread.fetch = fetch
        yield
    finally:
        this_thread.fetch = outer
        with _Installed.lock.get():
            _Installed.users -= 1
            if not _Installed.users:
                for hook in _Installed.hooks:
                    hook.swap(hook.replacement, hook.original)
                _Installed.hooks = ()

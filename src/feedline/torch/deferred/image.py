"""Pillow images that note calls without doing them.

One turns into a plain image, in place, as soon as anything asks for its pixels. All of Pillow's own
code reaches those through the attribute `_im`, so a method that we know nothing of still works.
"""

import abc
import weakref
from collections.abc import Callable
from functools import wraps
from typing import Any, ClassVar, SupportsIndex

import numpy as np
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from feedline.torch.deferred import calls
from feedline.torch.deferred.disguise import Disguised
from feedline.torch.deferred.fetch import Fetch, note_forced, this_thread
from feedline.torch.deferred.recipe import Recipe, Source, is_within_limits
from feedline.torch.deferred.render import is_sound, pixels_of

_THUMBNAIL_PIXELS = 64 * 128  # Pillow decodes a smaller image in the time that deferring it takes.
_LARGEST_FILE = 64 << 20
# A shuffle buffer hands an image to a second fetch. One that lasts longer is in a dataset's cache,
# and is better decoded once.
_MOST_FETCHES = 2
_MOST_DECODES = 24  # After this many early views of a file, Pillow cuts the rest more cheaply.


def recipe_of(image: object) -> Recipe | None:
    """The recipe of a deferred image. An opened file is read and checked here, as Pillow loads it.

    If it is damaged, it becomes a plain image, and Pillow's own call then raises.
    """
    if not isinstance(image, DeferredImage):
        return None
    recipe, fetch = image._recipe or image._load_lazily(), this_thread.fetch
    if recipe is not None and fetch is not None:
        recipe.source.fetches.add(fetch.number)
        if len(recipe.source.fetches) > _MOST_FETCHES:
            make_plain(image, is_forced=False)
            return None
    return recipe


def recipe_of_pixels(image: object, fetch: Fetch) -> Recipe | None:
    """A recipe that holds a copy of a plain image, so that its tensor can still be deferred."""
    if not isinstance(image, Image.Image) or image.mode != "RGB" or not fetch.tally.opened:
        return None
    if image.width * image.height < _THUMBNAIL_PIXELS or not is_within_limits(image.size):
        return None
    pixels = np.asarray(image)
    if pixels.shape != (image.height, image.width, 3) or pixels.dtype != np.uint8:
        return None
    source = Source(b"", image.size)
    source.pixels = np.ascontiguousarray(pixels)
    fetch.extra_bytes += pixels.nbytes
    return Recipe(source, b"", image.size, "RGB")


def deferred_call(rule: calls.Rule, image: object, *args: object, **kwargs: object) -> Any:
    """The deferred result of the call, or None if the library has to make it."""
    recipe, fetch = recipe_of(image), this_thread.fetch
    if recipe is None or fetch is None:
        return None
    assert isinstance(image, DeferredImage)
    if recipe.source.decodes > _MOST_DECODES or "transparency" in image.info:
        return None
    if (after := rule.apply(recipe, *args, **kwargs)) is None:
        return None
    fetch.tally.rules.add(rule.name)
    result = from_recipe(after)
    result.info = image.info.copy() if rule.keeps_info else {}
    fetch.images.append(weakref.ref(result))
    return result


def from_recipe(recipe: Recipe) -> "DeferredImage":
    image: Any = Image.Image()
    image._mode, image._size, image._recipe = recipe.mode, recipe.size, recipe
    image.__class__ = DeferredImage
    return image


def _deferring(name: str) -> Any:
    rule: calls.Rule = getattr(calls, name)

    @wraps(getattr(Image.Image, name))
    def method(self: Image.Image, *args: object, **kwargs: object) -> Image.Image:
        result = deferred_call(rule, self, *args, **kwargs)
        return getattr(Image.Image, name)(self, *args, **kwargs) if result is None else result

    return method


class DeferredImage(Image.Image, metaclass=Disguised):
    """The result of a deferred call.

    Its class may change during any method, so they name the plain class and never use `super`.
    """

    plain: ClassVar[Any] = Image.Image
    _recipe: Recipe | None = None

    convert, copy, crop, filter = map(_deferring, ("convert", "copy", "crop", "filter"))
    point, resize = map(_deferring, ("point", "resize"))
    transform, transpose = map(_deferring, ("transform", "transpose"))

    @property
    def _im(self) -> Any:
        make_plain(self)
        return self._im

    @_im.setter
    def _im(self, pixels: Any) -> None:
        _become_plain(self)
        self._im = pixels

    def load(self) -> Any:
        return _LazyPixelAccess(self) if recipe_of(self) else self.load()

    @property
    def __array_interface__(self) -> dict[str, Any]:
        """NumPy's copy is made without Pillow's, which is seldom wanted afterwards."""
        if (recipe := recipe_of(self)) is None:
            return self.__array_interface__
        note_forced(recipe.source)
        pixels = pixels_of(recipe)
        shape = pixels.shape if recipe.channels > 1 else pixels.shape[:2]
        return {"version": 3, "data": pixels.tobytes(), "shape": shape, "typestr": "|u1"}

    def __eq__(self, other: object) -> bool:
        make_plain(self)
        make_plain(other)
        return self == other

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        make_plain(self)
        return self.__reduce_ex__(protocol)

    def _load_lazily(self) -> Recipe | None:
        return None


def make_plain(image: object, is_forced: bool = True) -> None:
    """Makes a deferred image's pixels. A file that was never loaded goes back to Pillow."""
    if not isinstance(image, DeferredImage):
        return
    if (recipe := image._recipe) is not None:
        if is_forced:
            note_forced(recipe.source)
        vars(image)["_im"] = Image.frombytes(recipe.mode, recipe.size, pixels_of(recipe)).im
    _become_plain(image)


def _become_plain(image: Any) -> None:
    image.__class__ = getattr(type(image), "plain", type(image))
    vars(image).pop("_recipe", None)


class _LazyPixelAccess:
    """What `load` returns. Most callers never look at it."""

    def __init__(self, image: Image.Image) -> None:
        self._image = image
        self._access: Any = None

    def _loaded(self) -> Any:
        if self._access is None:
            make_plain(self._image)
            self._access = self._image.load()
        return self._access

    def __getitem__(self, place: tuple[int, int]) -> Any:
        return self._loaded()[place]

    def __setitem__(self, place: tuple[int, int], colour: object) -> None:
        self._loaded()[place] = colour


class _DisguisedFile(Disguised, abc.ABCMeta):
    """Pillow 13 gives its image files a metaclass too."""


class _DeferredFile(DeferredImage):
    """What `Image.open` returns. Until it is loaded, it is as Pillow left it, with an open file."""

    def _load_lazily(self: Any) -> Recipe | None:
        fetch = this_thread.fetch
        data = self._read() if fetch is not None else None
        if fetch is None or data is None or not calls.DECODE[self.format].agrees:
            _become_plain(self)
            return None
        source = Source(data, self.size, fetch.store)
        if not is_sound(source):
            _become_plain(self)
            return None
        fetch.tally.deferred += 1
        fetch.tally.rules.add(self.format)
        fetch.extra_bytes += len(data)
        self._finish_loading()
        self._recipe = Recipe(source, b"", self.size, self.mode)
        return self._recipe

    def _read(self: Any) -> bytes | None:
        """The whole file, unless it is closed or `draft` has changed how it is to be decoded."""
        if self.decoderconfig or len(self.tile) != 1 or self.mode not in ("RGB", "L"):
            return None
        try:
            size = self.fp.seek(0, 2) or self.fp.tell()
            self.fp.seek(0)
            data = self.fp.read(size) if size <= _LARGEST_FILE else None
        except Exception:  # Pillow's own `load` will meet whatever is wrong with the file.
            return None
        return data if type(data) is bytes and len(data) == size else None

    def _finish_loading(self: Any) -> None:
        """Leaves the attributes as Pillow's `load` does."""
        if self._exclusive_fp:
            self.fp.close()
        vars(self).update(fp=None, tile=[])
        self.readonly = 0


class _DeferredJpeg(_DeferredFile, JpegImageFile, metaclass=_DisguisedFile):
    plain = JpegImageFile


class _DeferredPng(_DeferredFile, PngImageFile, metaclass=_DisguisedFile):
    plain = PngImageFile

    def _read(self) -> bytes | None:
        """Pillow reads any chunks after the pixels into `info` as it loads, so those are left."""
        data = _DeferredFile._read(self)
        if data is None or self.is_animated or "transparency" in self.info:
            return None
        last = data.rfind(b"IDAT")
        end = last + 8 + int.from_bytes(data[last - 4 : last])
        return data if data[end:-4] == b"\0\0\0\0IEND" else None

    def _finish_loading(self: Any) -> None:
        _DeferredFile._finish_loading(self)
        self._text, self.png = self.png.im_text, None


_DEFERRED_FILES = {JpegImageFile: _DeferredJpeg, PngImageFile: _DeferredPng}


def opening(factory: Callable[..., Any], on_open: Callable[[Fetch], None]) -> Callable[..., Any]:
    """Wraps the function with which `Image.open` opens one format."""

    def open_deferred(*args: object, **kwargs: object) -> Image.Image:
        image = factory(*args, **kwargs)
        if (fetch := this_thread.fetch) is not None:
            fetch.tally.opened += 1
            size = image.size
            is_worth_it = fetch.defers_thumbnails or size[0] * size[1] >= _THUMBNAIL_PIXELS
            if is_worth_it and is_within_limits(size):
                on_open(fetch)
                fetch.images.append(weakref.ref(image))
                image.__class__ = _DEFERRED_FILES.get(type(image), type(image))
        return image

    return open_deferred


def _is_deferred(image: object) -> bool:
    return isinstance(image, DeferredImage)


def make_small_images(fetch: Fetch) -> None:
    """Makes the images still alive whose pixels take less memory than the files that they hold."""
    for reference in fetch.images:
        image = reference()
        recipe = image._recipe if isinstance(image, DeferredImage) else None
        if recipe is not None and 4 * recipe.size[0] * recipe.size[1] < len(recipe.source.data):
            make_plain(image, is_forced=False)
    fetch.images = [reference for reference in fetch.images if _is_deferred(reference())]

"""Opens files with Pillow by our rules, whatever other libraries have done to its globals.

The globals are left alone, since other threads of the program may rely on them.
"""

import io
import struct
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import FunctionType

from PIL import Image, ImageFile

from feedline.codecs.pixels import MAX_PIXELS
from feedline.codecs.png import for_pillow
from feedline.errors import BadSample, ConfigError
from feedline.formats.deep_values import NPY_SIGNATURE, first_tile
from feedline.formats.pillow_plugins import register_plugin_for

# EPS starts Ghostscript, and IPTC can wrap an EPS. The rest are drawings, or need a handler.
_REFUSED = {"EPS", "IPTC", "WMF", "BUFR", "GRIB", "HDF5", "MPEG"}

# Resizing a long, thin image costs its length times the new width. Our decoders stop at 65,536.
_LONGEST_SIDE = 1 << 18
_this_thread = threading.local()


class Unsupported(BadSample):
    """Pillow cannot read the file, though another library perhaps can."""


class _WhileDecoding(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return getattr(_this_thread, "decoding", False)


class _DecodingWarning(Warning, metaclass=_WhileDecoding):
    """Matches any warning from a thread inside `opened`; `catch_warnings` is not thread-safe."""


@contextmanager
def opened(data: bytes) -> Iterator[ImageFile.ImageFile]:
    """The image, not yet loaded. Inside the block, warnings are dropped and errors are reworded."""
    if not warnings.filters or warnings.filters[0][2] is not _DecodingWarning:
        warnings.simplefilter("ignore", _DecodingWarning)
    _this_thread.decoding = True
    try:
        image = identify(for_pillow.prepared(data) if data[:8] == for_pillow.SIGNATURE else data)
        if image.width * image.height > MAX_PIXELS:
            raise BadSample(
                f"its size, {image.width}x{image.height}, is over the limit of "
                f"{MAX_PIXELS:,} pixels"
            )
        if max(image.size) > _LONGEST_SIDE:
            raise BadSample(
                f"its size, {image.width}x{image.height}, is over the limit of "
                f"{_LONGEST_SIDE:,} pixels a side"
            )
        image.decodermaxblock = len(data)  # each block costs a handover of the GIL
        yield image
    except (BadSample, ConfigError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise BadSample(
            f"it is over Pillow's limit, which PIL.Image.MAX_IMAGE_PIXELS sets: {error}"
        ) from error
    except Exception as error:  # Pillow's plugins raise nearly anything on damaged files
        raise BadSample(f"it cannot be decoded: {str(error) or repr(error)}") from error
    finally:
        _this_thread.decoding = False


def load_whole(image: ImageFile.ImageFile) -> None:
    """Decodes the image, and raises if it is cut short or damaged."""
    if ImageFile.LOAD_TRUNCATED_IMAGES and image.format == "HEIF" and image.fp:
        # Its plugin would give black for a damaged file, where the library under it raises.
        image.fp.seek(0)
        import_module("pillow_heif").open_heif(image.fp).to_pillow()
    elif ImageFile.LOAD_TRUNCATED_IMAGES and _uses_common_loader(image):
        if image.format in ("JPEG", "MPO"):  # their reader would make up an end marker
            image.load_read = image.fp.read  # type: ignore[attr-defined, union-attr]
        strict = {**vars(ImageFile), "LOAD_TRUNCATED_IMAGES": False}
        FunctionType(ImageFile.ImageFile.load.__code__, strict)(image)
    image.load()


def _uses_common_loader(image: ImageFile.ImageFile) -> bool:
    """Plugins with a loader of their own never forgive a cut file."""
    if image.format in ("TIFF", "JPEG2000"):
        return first_tile(image).codec_name != "libtiff"
    return type(image).load is ImageFile.ImageFile.load


def identify(data: bytes) -> ImageFile.ImageFile:
    """Opens the file as `Image.open` does, but says why if it is refused."""
    if not data:
        raise BadSample("it is empty")
    register_plugin_for(data)
    tried = set(_REFUSED)
    problem = ""
    for register_plugins in (Image.preinit, Image.init):
        register_plugins()
        for name in [name for name in Image.ID if name not in tried]:
            tried.add(name)
            factory, accepts = Image.OPEN[name]
            verdict: bool | str = False
            try:
                verdict = accepts is not None and accepts(data[:16])
                if isinstance(verdict, str):  # the format is known, but its library is absent
                    problem = verdict
                elif verdict or accepts is None:
                    return factory(io.BytesIO(data), "")
            except (SyntaxError, IndexError, TypeError, struct.error) as error:
                if verdict and not problem:
                    problem = f"its {name} header is damaged or unsupported: {error}"
    if data.startswith(NPY_SIGNATURE):
        problem = "it is a .npy array, which can only be a target of values"
    elif data[4:12] in (b"ftypavif", b"ftypavis") and "AVIF" not in Image.ID:
        problem = "it is an AVIF file, which needs Pillow 11.3 or later"
    raise Unsupported(problem or f"it is not a raster image: it starts with {data[:16]!r}")

"""Which entry point fills each slot of the table of decoders, imported when it is wanted."""

from importlib import import_module

from feedline.codecs import decoding
from feedline.jit.kernel import EntryPoint

_JPEG = {
    decoding.JPEG_OPEN: ("header", "open_jpeg"),
    decoding.JPEG_BASELINE: ("baseline", "decode_baseline"),
    decoding.JPEG_PROGRESSIVE: ("progressive", "decode_progressive"),
    decoding.JPEG_IDCT: ("idct", "accurate_idct"),
    decoding.JPEG_FAST_IDCT: ("approximate_idcts", "fast_idct"),
    decoding.JPEG_REDUCED_IDCT: ("approximate_idcts", "reduced_idct"),
    decoding.JPEG_PAINT: ("colour", "paint"),
    decoding.JPEG_PAINT_ANY: ("general_colour", "paint_any"),
}


def entry_for(slot: int) -> EntryPoint:
    if slot in _JPEG:
        module, name = _JPEG[slot]
        return getattr(import_module(f"feedline.codecs.jpeg.{module}"), name)
    if slot == decoding.PNG_OPEN:
        from feedline.codecs.png import header, libdeflate

        return header.open_png if libdeflate.AVAILABLE else header.decline_png
    if slot == decoding.PNG_DECODE:
        from feedline.codecs.png.decode import decode_png

        return decode_png
    if slot == decoding.PNG_ON_BACKGROUND:
        from feedline.codecs.png.background import decode_on_background

        return decode_on_background
    if slot == decoding.PNG_DEEP:
        from feedline.codecs.png.deep import decode_deep

        return decode_deep
    if slot in (decoding.WEBP_OPEN, decoding.WEBP_DECODE):
        from feedline.codecs import webp

        opener = webp.open_webp if webp.AVAILABLE else webp.decline_webp
        return opener if slot == decoding.WEBP_OPEN else webp.decode_webp
    if slot in (decoding.TIFF_OPEN, decoding.TIFF_DECODE):
        from feedline.codecs import plain_tiff

        return plain_tiff.open_tiff if slot == decoding.TIFF_OPEN else plain_tiff.decode_tiff
    raise LookupError(f"no decoder has slot {slot}")

"""Which entry point fills each slot of the table of decoders, imported when it is wanted."""

from feedline.codecs import decoding
from feedline.jit.kernel import EntryPoint


def entry_for(slot: int) -> EntryPoint:
    if slot == decoding.JPEG_OPEN:
        from feedline.codecs.jpeg.header import open_jpeg

        return open_jpeg
    if slot == decoding.JPEG_BASELINE:
        from feedline.codecs.jpeg.baseline import decode_baseline

        return decode_baseline
    if slot == decoding.PNG_OPEN:
        from feedline.codecs.png import header, libdeflate

        return header.open_png if libdeflate.AVAILABLE else header.decline_png
    if slot == decoding.PNG_DECODE:
        from feedline.codecs.png.decode import decode_png

        return decode_png
    raise LookupError(f"no decoder has slot {slot}")

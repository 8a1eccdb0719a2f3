"""Other kinds of files, made from the photos. Each function returns a folder."""

import math
import os

from PIL import Image


def _converted(name, count, suffix, change=lambda image: image, **options):
    def make(setup, folder):
        for path in setup.files()[:count]:
            image = change(Image.open(path).convert("RGB"))
            image.save(folder / f"{path.stem}{suffix}", **options)

    return lambda setup: setup.made(name, lambda folder: make(setup, folder))


def _thumbnail(image):
    return image.resize((32, 32), Image.Resampling.BICUBIC)


progressive = _converted("progressive", 500, ".jpg", quality=88, progressive=True)
webp = _converted("webp", 300, ".webp", quality=80, method=2)
png = _converted("png", 300, ".png")
jpeg_thumbnails = _converted("jpeg-32", 1000, ".jpg", _thumbnail, quality=90)
png_thumbnails = _converted("png-32", 1000, ".png", _thumbnail)


def mosaic(size, photos):
    """A large image with a photograph's detail throughout, which enlarging one would not have."""
    image = Image.new("RGB", size)
    for top in range(0, size[1], 336):
        for left in range(0, size[0], 448):
            image.paste(Image.open(next(photos)).resize((448, 336)), (left, top))
    return image


def mosaics(size, count):
    def make(setup, folder):
        photos = iter(setup.files() * math.ceil(count * 200 / len(setup.files())))
        for number in range(count):
            mosaic(size, photos).save(folder / f"{number:03}.jpg", quality=92)

    return lambda setup: setup.made(f"mosaics-{size[0]}", lambda folder: make(setup, folder))


camera = mosaics((4032, 3024), 32)


def copies(setup, count):
    """Copies of each photo, with a comment apiece so that none shares another's seek index."""

    def make(folder):
        for path in setup.files():
            data = path.read_bytes()
            for copy in range(count):
                comment = b"\xff\xfe\x00\x03" + bytes([copy])
                (folder / f"{copy}-{path.name}").write_bytes(data[:2] + comment + data[2:])
        os.sync()

    return setup.made(f"copies-{count}", make)


def tenfold(setup):
    return copies(setup, 10)


def evict(paths):
    """Drops files from the page cache."""
    for path in paths:
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

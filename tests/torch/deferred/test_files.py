# ruff: noqa: E402
"""Damaged files, Pillow's settings, and libraries that are not as we expect."""

import io
import random
import warnings
import zlib

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("torchvision")

from PIL import Image, ImageFile, JpegImagePlugin
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from feedline.torch.deferred import calls
from feedline.torch.installed_pillow import pillow_rules
from tests.support.images import encoded, photo
from tests.support.pytorch import Calling, assert_all_deferred, compare, tally_of


def outcome(content):
    """The image, or the call at which a script's `try` caught an error."""
    stage = "open"
    try:
        image = Image.open(io.BytesIO(content))
        stage = "convert"
        image = image.convert("RGB")
        stage = "crop"
        return v1.PILToTensor()(image.crop((0, 0, 40, 40))), image.info
    except Exception as error:
        return stage, type(error).__name__, str(error).partition("<")[0]


def damaged(content, count):
    r = random.Random(0)
    yield from (content[:-cut] for cut in (1, 2, 3, 12, 13))
    for _ in range(count):
        place = r.randrange(r.choice([700, len(content)]))
        yield r.choice(
            [
                content[:place],
                content[:place] + r.randbytes(1) + content[place + 1 :],
                content[:place] + content[place + r.randint(1, 99) :],
                content[:place] + b"\xff" + r.randbytes(1) + content[place:],
            ]
        )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("forgiving", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"restart_marker_rows": 1}, {"kind": "PNG"}], ids=repr
)
def test_a_damaged_file_raises_where_pillow_raises(options, forgiving, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", forgiving)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10**6)
    content = encoded(photo(100, 120), **options)
    files = [content, *damaged(content, 100)]
    # The second pass meets whatever the first has remembered about the files.
    tally = tally_of(compare(Calling(outcome, files), 50, collate_fn=list, count=2))
    assert 0 < tally.deferred < tally.opened


@pytest.mark.parametrize("limit", [5000, 11_000, 20_000])
def test_the_pixel_limit_holds(limit, monkeypatch):
    def sample(content):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                size = Image.open(io.BytesIO(content)).crop((0, 0, 300, 300)).size
            except Image.DecompressionBombError as error:
                size = str(error)
        return size, [str(warning.message) for warning in caught]

    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    compare(Calling(sample, [encoded(photo(100, 120))]), None)


def test_an_opened_file_answers_as_pillows_does(paths):
    def sample(path):
        with Image.open(path) as image:
            file = image.fp
            image.load()
            is_jpeg = isinstance(image, JpegImagePlugin.JpegImageFile)
            state = image.fp is None, file.closed, image.tile, image.readonly
            return is_jpeg, image.format, image.filename, image.info, state

    assert_all_deferred(compare(Calling(sample, paths), 12, collate_fn=list))


def test_a_file_that_is_closed_before_it_is_loaded_raises(paths):
    def sample(path):
        with open(path, "rb") as file:
            image = Image.open(file)
        with pytest.raises(ValueError, match="closed file"):
            image.convert("RGB")
        return 0

    compare(Calling(sample, paths[:1]))


def test_a_png_keeps_the_text_that_follows_its_pixels():
    content, text = encoded(photo(100, 120), "PNG"), b"tEXtlate\0note"
    chunk = (len(text) - 4).to_bytes(4) + text + zlib.crc32(text).to_bytes(4)
    loader = compare(Calling(outcome, [content[:-12] + chunk + content[-12:]]), None)
    assert next(iter(loader))[1] == {"late": "note"}


def test_a_call_that_disagrees_with_the_installed_library_is_not_deferred(paths, monkeypatch):
    resize = Image.Image.resize

    def other_resize(image, *args, **options):
        return resize(image, *args, **options).point(lambda level: level ^ 1)

    assert calls.resize.agrees
    monkeypatch.delitem(vars(calls.resize), "agrees")  # as in a new process
    monkeypatch.setattr(Image.Image, "resize", other_resize)
    steps = v1.Compose([Image.open, v1.RandomResizedCrop(30), v1.PILToTensor()])
    tally = tally_of(compare(Calling(steps, paths), 4))
    assert "Image.crop" in tally.rules and "Image.resize" not in tally.rules


def test_known_datasets_leave_their_threads_under_a_pillow_of_unknown_rules(paths, monkeypatch):
    monkeypatch.setattr(Image, "blend", lambda first, second, alpha: second)
    pillow_rules.cache_clear()
    try:
        assert pillow_rules() is None
        folder = ImageFolder(paths[0].parents[1], v1.Compose([v1.RandomCrop(9), v1.ToTensor()]))
        assert tally_of(compare(folder, 4)).opened
    finally:
        pillow_rules.cache_clear()

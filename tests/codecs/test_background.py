import io

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import feedline as fl
from feedline import transforms as T
from tests.support.commands import run
from tests.support.deep import deep_photo, png16, tiff
from tests.support.images import encoded, noise, photo
from tests.support.loading import through

COLOUR = 250, 128, 3
RGBA = Image.fromarray(np.dstack([photo(37, 45), noise(37, 45, 0)]))
PALETTE = RGBA.convert("RGB").quantize(13)
COARSE = Image.fromarray(noise(37, 45) & 128)

FILES = {
    "RGBA PNG": encoded(RGBA, "PNG"),
    "LA PNG": encoded(RGBA.convert("LA"), "PNG"),
    "palette PNG with alphas": encoded(PALETTE, "PNG", transparency=bytes(range(0, 250, 25))),
    "palette PNG with a clear index": encoded(PALETTE, "PNG", transparency=2),
    "grey PNG with a clear level": encoded(COARSE.getchannel(0), "PNG", transparency=128),
    "RGB PNG with a clear colour": encoded(COARSE, "PNG", transparency=(0, 128, 0)),
    "16-bit RGBA PNG": png16(deep_photo(37, 45, 4)),
    "16-bit LA PNG": png16(deep_photo(37, 45, 2)),
    "lossless WebP": encoded(RGBA, "WEBP", lossless=True),
    "lossy WebP": encoded(RGBA, "WEBP"),
    "GIF": encoded(PALETTE, "GIF", transparency=2),
    "RGBA TIFF": encoded(RGBA, "TIFF"),
    "LA TIFF": encoded(RGBA.convert("LA"), "TIFF"),
}


def by_pillow(data, colour=COLOUR):
    image = Image.open(io.BytesIO(data)).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", image.size, colour), image)


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA"])
def test_every_kind_of_transparency_gives_pillows_result(mode):
    steps = [T.Decode(channels=len(mode), background=COLOUR), T.CenterCrop((31, 33))]
    (batch,) = fl.Loader(fl.open(list(FILES.values())), steps, len(FILES), layout="HWC")
    for made, (name, data) in zip(batch["image"], FILES.items(), strict=True):
        assert by_pillow(data) != by_pillow(data, (0, 0, 0)), name
        wanted = np.atleast_3d(by_pillow(data).convert(mode))[3:34, 6:39]
        assert_array_equal(made, wanted, name)


def test_every_level_under_every_alpha_rounds_as_in_pillow():
    level, alpha = np.mgrid[:256, :256].astype(np.uint8)
    pixels = np.dstack([level, level, level, alpha])
    wanted = by_pillow(encoded(pixels, "PNG")).convert("RGB")
    for source in (encoded(pixels, "PNG"), pixels):
        assert_array_equal(through(source, T.Decode(background=COLOUR)), wanted)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "GIF"])
def test_opaque_files_are_unchanged(kind):
    data = encoded(photo(20, 30), kind)
    assert_array_equal(through(data, T.Decode(background=255)), through(data, None))


@pytest.mark.parametrize("save", [png16, tiff])
@pytest.mark.parametrize("channels", [2, 4])
def test_deep_files_blend_with_all_their_bits(save, channels):
    values = deep_photo(21, 35, channels)
    opacity = values[..., -1:] / 65535
    wanted = values[..., :-1] / 257 * opacity + (1 - opacity) * COLOUR
    made = through(save(values), [T.Decode(background=COLOUR), T.ToDtype("float32")])
    assert_allclose(made, wanted, atol=1e-4)


@pytest.mark.parametrize("channels", [1, 3])
def test_a_deep_colour_key_matches_all_16_bits(channels):
    values = deep_photo(9, 11, channels)
    values[2, 3] = values[2, 4] ^ 1
    data = png16(values, (b"tRNS", values[2, 4].astype(">u2").tobytes()))
    wanted = np.where((values == values[2, 4]).all(2, keepdims=True), COLOUR, values / 257)
    made = through(data, [T.Decode(background=COLOUR), T.ToDtype("float32")])
    assert_allclose(made, wanted, atol=1e-4)


@pytest.mark.parametrize("colour", [(1, 2), (0, 0, 256), -1, (0.5, 0.5, 0.5), "white"])
def test_a_background_must_be_a_colour(colour):
    with pytest.raises(fl.ConfigError, match="background"):
        T.Decode(background=colour)


def test_check_reports_pictures_that_are_in_the_alpha(tmp_path):
    glyph = np.dstack([np.zeros((30, 40, 3), np.uint8), noise(30, 40, 0)])
    Image.fromarray(glyph).save(tmp_path / "glyph.png")
    Image.fromarray(glyph).save(tmp_path / "glyph2.webp")
    Image.new("RGBA", (9, 9), "red").save(tmp_path / "flat.png")
    RGBA.save(tmp_path / "photo.png")
    (split,) = run("check", tmp_path, "--json").json["splits"]
    found = [item["keys"] for item in split["picture_in_alpha"]]
    assert found == [[str(tmp_path / "glyph.png")], [str(tmp_path / "glyph2.webp")]]

import io

import numpy as np
import pytest
from matplotlib import colormaps
from PIL import Image, ImageFilter

import afford_lib as al
from afford_lib.storage.masks import load_mask

Y, X = np.mgrid[:40, :60]
LEFT, RIGHT = np.hypot(X - 15, Y - 20) < 9, np.hypot(X - 45, Y - 20) < 6
MASK = LEFT | RIGHT
SOFT = np.exp(-((X - 15) ** 2 + (Y - 20) ** 2) / 90)


def grey(values):
    return Image.fromarray(np.uint8(values))


def rgba(colour, alpha):
    colour = np.broadcast_to(np.atleast_3d(colour), (40, 60, 3))
    return grey(np.dstack([colour, np.broadcast_to(alpha, MASK.shape)]))


def palette(indices, colours):
    image = grey(indices).convert("P")
    image.putpalette(colours)
    return image


def saved(image, kind="PNG"):
    image.save(buffer := io.BytesIO(), kind)
    return Image.open(buffer)


CLEAR = {
    "one bit": Image.fromarray(MASK),
    "0 and 1": grey(MASK),
    "RGB": grey(MASK * 255).convert("RGB"),
    "16 bits": Image.fromarray(np.uint16(MASK * 65535)),
    "twice the size": Image.fromarray(MASK.repeat(2, 0).repeat(2, 1)),
    "blue on black": grey(MASK[..., None] * (0, 0, 200)),
    "a dark and a bright colour": grey(
        LEFT[..., None] * (0, 0, 40) + RIGHT[..., None] * (255, 0, 0)
    ),
    "black paint on a clear layer": rgba(0, MASK * 255),
    "half-clear paint": rgba([[[255, 0, 0]]], MASK * 128),
    "one pixel at alpha 254": rgba(MASK * 255, 255 - (X + Y == 0)),
    "a clear edge": rgba(MASK * 255, 255 * (X > 0)),
    "a 50% layer": rgba(MASK * 255, 128),
    "classes 1 and 2": grey(LEFT + 2 * RIGHT),
    "16-bit classes": Image.fromarray(np.uint16(LEFT + 7 * RIGHT)),
    "a palette": palette(MASK, [0, 0, 0, 128, 0, 0]),
    "an unset palette": palette(LEFT + 2 * RIGHT, [0] * 9),
    "an optimised palette": palette(~MASK, [255, 255, 255, 0, 0, 0]),
}


@pytest.mark.parametrize("name", CLEAR)
def test_masks_as_saved(name):
    assert np.array_equal(load_mask(saved(CLEAR[name]), MASK.shape), MASK)


def test_soft_edges_and_jpeg_noise_are_no_classes():
    for image in (saved(grey(MASK * 255), "JPEG"), grey(MASK * 255).filter(ImageFilter.SMOOTH)):
        assert np.array_equal(load_mask(image) > 0.5, MASK)
    for image in (grey(SOFT * 255), rgba(0, SOFT * 255), rgba(SOFT * 255, 128)):
        assert load_mask(saved(image)) == pytest.approx(SOFT, abs=0.01)
    assert not load_mask(rgba(0, 255 - (X + Y == 0))).any()


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (grey(LEFT + 255 * (X == 0)), "flat areas of 1 beside 255"),
        (grey(LEFT * 60 + RIGHT * 200), "flat areas of 60"),
        (grey(LEFT * 128 + RIGHT * 255), "flat areas of 128"),
        (saved(grey((X < 30) * 100 + RIGHT * 255), "JPEG"), "areas of 100"),
        (rgba(255, 255 * ~RIGHT), "one colour with a small clear area"),
        (grey(1 + MASK), "flat areas of 1 beside 2"),
        (Image.fromarray(np.uint16(MASK * 50 * (X // 3 * 9 + Y // 3))), "flat areas"),
        (saved(grey(MASK), "JPEG"), "JPEG with values up to"),
        (palette(MASK, [255, 255, 255, 0, 0, 0]), "index 0, is not black"),
        (palette(LEFT + 255 * (X == 0), [0, 0, 0, *[128] * 765]), "index 255"),
        (rgba(MASK * 255, 255 * (Y > 9)), "both a clear and a black area"),
        (rgba(0, 255 * (X > 0)), "empty, or painted all over"),
    ],
    ids=range(12),
)
def test_ambiguous_masks_name_the_cause_and_the_way_out(image, cause):
    with pytest.raises(al.InputError, match=f"{cause}.*white objects on black"):
        load_mask(image)


@pytest.mark.parametrize("alpha", [255, 128, SOFT * 255], ids=range(3))
def test_a_colour_mapped_rival_is_refused(alpha):
    with pytest.raises(al.InputError, match="in colour"):
        load_mask(rgba(colormaps["jet"](SOFT, bytes=True)[..., :3], alpha), soft=True)


def test_a_mask_of_other_proportions_is_refused():
    with pytest.raises(al.InputError, match="60×40, but its upright photo is 40×60"):
        load_mask(grey(MASK), (60, 40))

"""Reading masks and maps as people save them, and refusing those that can be read two ways."""

import numpy as np
from PIL import Image

from afford_lib.errors import InputError
from afford_lib.storage.files import StrPath
from afford_lib.storage.images import decode, match_shape, name_of

_CLASS_NUMBERS = 32  # no one saves strengths in so small a range
_WAY_OUT = "Save it as a PNG with white objects on black."


class _AmbiguousError(Exception):
    pass


def load_mask(
    source: StrPath | Image.Image, shape: tuple[int, int] | None = None, *, soft: bool = False
) -> np.ndarray:
    """A mask or soft map as float32 (h, w) whose peak is 1, or all zero.

    With the photo's `shape`, a scaled copy is resized to it and other proportions are refused.
    Colours and class numbers count as objects, unless the map must be `soft`.
    """
    name = name_of(source)
    try:
        values = _values(decode(source), soft).astype(np.float32)
    except _AmbiguousError as cause:
        way_out = "Save the values as grey, or as .npy." if soft else _WAY_OUT
        raise InputError(f"{name} {cause}. {way_out}") from None
    if not np.isfinite(values).all() or values.min() < 0:
        raise InputError(f"{name}: a mask needs finite values from 0 up.")
    if shape is not None:
        values = match_shape(values, shape, name)
    return values / values.max() if values.any() else values


def _values(image: Image.Image, soft: bool) -> np.ndarray:
    is_lossy = image.format in ("JPEG", "MPO", "HEIF")
    if image.mode.startswith(("I", "F")):
        return np.asarray(image) if soft else _grey(np.asarray(image), is_lossy)
    rgba = np.asarray(image.convert("RGBA"))
    alpha, brightness = rgba[..., 3], rgba[..., :3].max(axis=2)
    is_visible = alpha > alpha.max() / 2
    colours = rgba[is_visible, :3]
    if (~is_visible).mean() > 0.1:
        return _painted_layer(alpha, colours, soft)
    if not alpha.all() and not np.ptp(colours, axis=0).any():
        raise _AmbiguousError("is one colour with a small clear area: empty, or painted all over")
    if image.mode == "P" and not soft:
        _check_palette(np.asarray(image), brightness)
        if not brightness.any():  # class numbers under an unset palette
            return _grey(np.asarray(image), is_lossy)
    brightness = brightness * is_visible
    if not np.ptp(colours, axis=1).any():
        return brightness if soft else _grey(brightness, is_lossy)
    if soft or brightness[is_visible].min() > 0:
        raise _AmbiguousError("is in colour, so its values are unclear")
    is_bright = brightness > brightness.max() / 4  # what is darker is noise, unless it is flat
    has_dark_label = not is_lossy and _is_flat(brightness, (brightness > 0) & ~is_bright)
    return brightness > 0 if has_dark_label else is_bright


def _painted_layer(alpha: np.ndarray, colours: np.ndarray, soft: bool) -> np.ndarray:
    """Much of it is clear, so the paint is the mask, whatever its colour."""
    if len(colours) and np.ptp(colours, axis=0).max() > _CLASS_NUMBERS:
        if soft:
            raise _AmbiguousError("is in colour, or varies in both shade and opacity")
        if (~colours.any(axis=1)).mean() > 0.05:
            raise _AmbiguousError("has both a clear and a black area: either may be background")
    return alpha


def _check_palette(indices: np.ndarray, brightness: np.ndarray) -> None:
    """By one convention index 0 is the background, and by the other black is."""
    rim = np.concatenate([brightness[[0, -1]].ravel(), brightness[:, [0, -1]].ravel()])
    if brightness[indices == 0].any() and np.median(rim) > 0:
        raise _AmbiguousError("has a palette whose background, index 0, is not black")
    if indices.max() == 255 and 2 < len(np.unique(indices)) <= _CLASS_NUMBERS:
        raise _AmbiguousError("has the index 255 beside class numbers: void, or an object")


def _grey(values: np.ndarray, is_lossy: bool) -> np.ndarray:
    """Gradual values are strengths, and a few small numbers are classes."""
    if values.dtype.kind == "f" and (values % 1).any():
        return values
    levels = np.unique(values[values > 0])
    if is_lossy and 0 < values.max() <= _CLASS_NUMBERS:
        raise _AmbiguousError(f"is a JPEG with values up to {values.max()}, which is its noise")
    if len(levels) < 2 or values.min() < 0:
        return values
    between = values[(values > 0.15 * levels[-1]) & (values < 0.85 * levels[-1])]
    if is_lossy:  # its noise hides flat areas, but not one level that most of the greys share
        level = np.median(between) if len(between) > 0.005 * values.size else np.nan
        if (np.abs(between - level) <= 3).sum() > len(between) / 2:
            raise _AmbiguousError(
                f"has areas of {level:g} beside {levels[-1]:g}: classes, or strengths"
            )
        return values
    if levels[-1] <= _CLASS_NUMBERS and len(levels) <= 8 and not values.all():
        return values > 0
    steps = np.abs(np.diff(values.astype(np.float32)))
    has_cliffs = len(levels) <= _CLASS_NUMBERS or (steps > 3).sum() > (steps > 0).sum() / 2
    if has_cliffs and _is_flat(values, (values > 0) & (values < 0.85 * levels[-1])):
        shown = ", ".join(f"{level:g}" for level in levels[:-1][:3])
        raise _AmbiguousError(
            f"has flat areas of {shown} beside {levels[-1]:g}: classes, void, or strengths"
        )
    return values


def _is_flat(values: np.ndarray, where: np.ndarray) -> bool:
    """Whether `where` is areas of one value each, rather than soft edges or noise."""
    padded = np.pad(values, (0, 1), mode="edge")
    is_level = (values == padded[1:, :-1]) & (values == padded[:-1, 1:])
    return bool(where.any() and is_level[where].mean() > 0.3)

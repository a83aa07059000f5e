"""Reading photos and masks as people save them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pi_heif
import scipy.fft
import torch
from PIL import Image, ImageOps, UnidentifiedImageError
from torch.nn import functional

from afford_lib.errors import InputError
from afford_lib.storage.files import StrPath, digest, is_stray

pi_heif.register_heif_opener()

MAX_PIXELS = 64_000_000
WORKING_SIDE = 1024  # no network sees more; full size is only for the final maps
_HASH_SIDE = 12
_COPY_DISTANCE = 22  # of 144 bits; unrelated photos differ in about 72
PHOTO_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".heic", ".heif", ".bmp"}

Box = tuple[int, int, int, int]  # left, top, right, bottom; right and bottom are exclusive


@dataclass(frozen=True, eq=False)
class Photo:
    """An upright photo, reduced for the networks."""

    pixels: np.ndarray  # uint8 (h, w, 3), long side at most WORKING_SIDE
    shape: tuple[int, int]  # height and width before the reduction
    original: Image.Image | None = field(default=None, repr=False)  # if it was reduced

    @cached_property
    def key(self) -> str:
        return digest(self.pixels)

    def image(self) -> Image.Image:
        """A copy at full size, which its receiver may draw on."""
        return (self.original or Image.fromarray(self.pixels)).resize(self.shape[::-1])

    def without_original(self) -> "Photo":
        """For keeping: a 24-megapixel original takes 100 MB."""
        return replace(self, original=None)


Picture = StrPath | Image.Image | np.ndarray
ImageLike = Picture | Photo


def load_photo(source: ImageLike | BinaryIO) -> Photo:
    if isinstance(source, Photo):
        return source
    image = load_image(source)
    shape = (image.height, image.width)
    if max(shape) <= WORKING_SIDE:
        return Photo(np.array(image), shape)
    reduced = image.resize(fit(shape, WORKING_SIDE)[::-1], Image.Resampling.BICUBIC)
    return Photo(np.array(reduced), shape, image)


def load_image(source: Picture | BinaryIO) -> Image.Image:
    """Upright 8-bit RGB at full size, with transparent areas white."""
    image = _from_array(source) if isinstance(source, np.ndarray) else _decode(source)
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_to_bytes(np.asarray(image), _name(source)))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def load_mask(
    source: Picture, shape: tuple[int, int] | None = None, *, soft: bool = False
) -> np.ndarray:
    """A mask or soft map as float32 (h, w) whose peak is 1, or all zero.

    With the photo's `shape`, a scaled copy is resized to it and other proportions are refused.
    Colours count as labels, unless the map must be `soft`: then they are refused.
    """
    name = _name(source)
    values = source if isinstance(source, np.ndarray) else _mask_values(_decode(source), name, soft)
    values = values.astype(np.float32)
    if values.ndim != 2 or not np.isfinite(values).all() or values.min() < 0:
        raise InputError(f"{name}: a mask needs two dimensions and finite values from 0 up.")
    if shape is not None:
        values = match_shape(values, shape, name)
    return values / values.max() if values.any() else values


def as_array(values: object) -> np.ndarray:
    """A tensor on any device and of any precision, or whatever NumPy takes."""
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        return (values.float() if values.is_floating_point() else values).numpy()
    return np.asarray(values)


def as_map(values: object, name: str) -> np.ndarray:
    """float32 (h, w). `name` begins the error's sentence."""
    try:
        heat = as_array(values)
    except (ValueError, TypeError, RuntimeError):  # a ragged list, or one of tensors
        heat = np.array(None)
    if heat.dtype.kind not in "biuf":
        raise InputError(f"{name} is {type(values).__name__}, not a 2-D array of numbers.")
    if heat.ndim != 2 or not heat.size:
        raise InputError(f"{name} has the shape {heat.shape}, not (height, width).")
    if not np.isfinite(heat).all():
        raise InputError(f"{name} holds NaN or infinity.")
    return heat.astype(np.float32)


def match_shape(values: np.ndarray, shape: tuple[int, int], name: str) -> np.ndarray:
    check_proportions(values.shape, shape, name)
    return resize_map(values, shape)


def check_proportions(size: tuple[int, ...], shape: tuple[int, ...], name: str) -> None:
    (height, width), (photo_height, photo_width) = size, shape
    rounding = max(height, width, *shape)  # allows one pixel of the smaller picture
    if abs(height * photo_width - width * photo_height) > rounding:
        raise InputError(
            f"{name} is {width}×{height}, but its upright photo is {photo_width}×{photo_height}."
        )


def list_photos(folder: Path) -> list[Path]:
    """Every photo below `folder`, without stray files."""
    found = (path for path in folder.rglob("*") if path.suffix.lower() in PHOTO_SUFFIXES)
    return sorted(p for p in found if p.is_file() and not is_stray(p.relative_to(folder)))


def fit(shape: tuple[int, ...], side: int, multiple: int = 1) -> tuple[int, int]:
    """Height and width with the long one at `side`, each a non-zero multiple of `multiple`."""
    scale = side / max(shape[:2]) / multiple
    height, width = (max(1, round(length * scale)) * multiple for length in shape[:2])
    return height, width


def resize_photo(pixels: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    return np.array(Image.fromarray(pixels).resize(shape[::-1], Image.Resampling.BICUBIC))


def resize_map(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Bilinear without antialiasing, as OpenCV and the paper's protocol do."""
    values = np.ascontiguousarray(values, dtype=np.float32)
    if values.shape == shape[:2]:
        return values
    if not np.ptp(values):  # rounding would ripple it, and scaling then magnify the ripples
        return np.full(shape[:2], values.flat[0])
    batch = torch.tensor(values)[None, None]
    return functional.interpolate(batch, shape[:2], mode="bilinear")[0, 0].numpy()


def resize_mask(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return mask if mask.shape == shape[:2] else resize_map(mask, shape) >= 0.5


def bounding_box(mask: np.ndarray, shape: tuple[int, ...] | None = None) -> Box:
    """The box around a non-empty mask, in a picture of `shape` (default: the mask's own)."""
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    y_scale, x_scale = np.divide((shape or mask.shape)[:2], mask.shape)
    left, top = int(columns[0] * x_scale), int(rows[0] * y_scale)
    right, bottom = round((columns[-1] + 1) * x_scale), round((rows[-1] + 1) * y_scale)
    return left, top, max(right, left + 1), max(bottom, top + 1)


def widen(box: Box, shape: tuple[int, ...], margin: float, least: float = 0) -> Box:
    """Grow `box` by `margin` of its size and to `least` pixels a side, inside the picture."""
    left, top, right, bottom = box
    dx, dy = (max(side * margin, (least - side) / 2) for side in (right - left, bottom - top))
    return (
        max(0, round(left - dx)),
        max(0, round(top - dy)),
        min(shape[1], round(right + dx)),
        min(shape[0], round(bottom + dy)),
    )


def perceptual_hash(pixels: np.ndarray) -> str:
    """144 bits of the lowest frequencies, which survive resizing and recompression."""
    grey = Image.fromarray(pixels).convert("L").resize((48, 48), Image.Resampling.LANCZOS)
    lowest = scipy.fft.dctn(np.asarray(grey, dtype=np.float64))[:_HASH_SIDE, :_HASH_SIDE]
    return np.packbits(lowest > np.median(lowest)).tobytes().hex()


def first_copies(hashes: Sequence[str], known: Sequence[str]) -> list[int | None]:
    """For each hash, the index of the first `known` photo that it is a copy of, if any."""
    table = np.frombuffer(bytes.fromhex("".join(known)), np.uint16).reshape(-1, _HASH_SIDE**2 // 16)
    found = []
    for photo_hash in hashes:
        bits = np.frombuffer(bytes.fromhex(photo_hash), np.uint16)
        close = np.flatnonzero(np.bitwise_count(table ^ bits).sum(axis=1) <= _COPY_DISTANCE)
        found.append(int(close[0]) if len(close) else None)
    return found


def _name(source: object) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "The image"


def _check_size(height: int, width: int, name: str) -> None:
    if not 0 < height * width <= MAX_PIXELS:
        raise InputError(f"{name} is {width}×{height}; the limit is 1 to {MAX_PIXELS:,} pixels.")


def _decode(source: StrPath | Image.Image | BinaryIO) -> Image.Image:
    name = _name(source)
    if isinstance(source, str | os.PathLike):
        source = Path(source).expanduser()
        if not source.is_file():
            raise InputError(f"{name}: no such file.")
        if source.stat().st_size == 0:
            raise InputError(f"{name}: the file is empty.")
    elif not isinstance(source, Image.Image) and not hasattr(source, "read"):
        raise InputError(f"Expected a path, a PIL image or an array, not {type(source).__name__}.")
    try:
        if isinstance(source, Image.Image):
            return _upright(source, name)
        with Image.open(source) as image:
            return _upright(image, name)
    except InputError:
        raise
    except UnidentifiedImageError as error:
        raise InputError(f"{name}: not an image, or its header is damaged.") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{name} is too large; the limit is {MAX_PIXELS:,} pixels.") from error
    except PermissionError as error:
        raise InputError(f"{name}: no permission to read it.") from error
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        raise InputError(f"{name}: the image is cut off or damaged ({error}).") from error


def _upright(image: Image.Image, name: str) -> Image.Image:
    _check_size(image.height, image.width, name)  # from the header, before any decoding
    return ImageOps.exif_transpose(image)


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.ndim != 2 and not (array.ndim == 3 and array.shape[2] in (3, 4)):
        raise InputError(f"An image array is (height, width, 3), not {array.shape}.")
    _check_size(array.shape[0], array.shape[1], "The array")
    return Image.fromarray(_to_bytes(array, "The array"))


def _to_bytes(values: np.ndarray, name: str) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        raise InputError(f"{name} holds values that are not finite numbers.")
    low, high = float(values.min()), float(values.max())
    if values.dtype.kind in "bf":
        full = 1 if high < 1.5 else 255  # resampling overshoots 1 a little
    else:
        full = 255 if high <= 255 else 65535
    if low < -0.1 * full or high > 1.5 * full or (1.5 <= high < 4 and values.dtype.kind == "f"):
        raise InputError(f"{name} runs from {low:.3g} to {high:.3g}; use 0 to 1, or 0 to 255.")
    return np.rint(values.astype(np.float32) * (255 / full)).clip(0, 255).astype(np.uint8)


def _mask_values(image: Image.Image, name: str, soft: bool) -> np.ndarray:
    if image.mode in ("1", "L", "F") or image.mode.startswith("I"):
        return np.asarray(image)
    rgba = np.asarray(image.convert("RGBA"))
    colour, alpha = rgba[..., :3], rgba[..., 3]
    brightest = colour.max(axis=2)
    if alpha.min() < 255:  # painted on a transparent layer, in any colour
        return alpha
    if image.mode == "P" and not brightest.any():  # class indices under an unset palette
        return np.asarray(image) > 0
    if np.ptp(colour, axis=2).max() == 0:
        return brightest
    if soft or brightest.min() > 0:
        raise InputError(f"{name} is in colour, so its values are unclear; save it as grey.")
    return brightest > brightest.max() / 4  # colours are labels, not strengths

"""Reading photos and masks as people save them."""

import os
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pi_heif
import torch
from PIL import Image, ImageOps, UnidentifiedImageError
from torch.nn import functional

from afford_lib.errors import InputError
from afford_lib.storage.files import StrPath, digest, is_stray
from afford_lib.storage.privacy import redact

pi_heif.register_heif_opener()

MAX_PIXELS = 64_000_000
WORKING_SIDE = 1024  # no network sees more; full size is only for the final maps
MAPS_FOLDER = "afford_maps"  # where annotate writes
PHOTO_SUFFIXES = set(".jpg .jpeg .jfif .png .webp .tif .tiff .heic .heif .avif .bmp .ppm".split())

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


Picture = StrPath | Image.Image | np.ndarray | torch.Tensor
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
    image = _from_array(source) if isinstance(source, np.ndarray | torch.Tensor) else decode(source)
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_to_bytes(np.asarray(image), name_of(source)))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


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


def list_photos(folder: StrPath) -> list[Path]:
    """Every photo below `folder`, without stray files, masks, and overlays that the kit saved."""
    photos = []
    for parent, folders, files in os.walk(Path(folder).expanduser()):
        skipped = {MAPS_FOLDER, *(("masks",) if "images" in folders else ())}
        folders[:] = [name for name in folders if name not in skipped and not is_stray(Path(name))]
        for path in (Path(parent, name) for name in files if not is_stray(Path(name))):
            is_ours = "prediction.json" in files and path.stem in ("overlay", "mask", "foreground")
            photos += [path] * (path.suffix.lower() in PHOTO_SUFFIXES and not is_ours)
    return sorted(photos)


def fit(shape: tuple[int, ...], side: int, multiple: int = 1) -> tuple[int, int]:
    """Height and width with the long one at `side`, each a non-zero multiple of `multiple`."""
    scale = side / max(shape[:2]) / multiple
    height, width = (max(1, round(length * scale)) * multiple for length in shape[:2])
    return height, width


def resize_photo(pixels: np.ndarray, shape: tuple[int, int], how: str = "bicubic") -> np.ndarray:
    return np.array(Image.fromarray(pixels).resize(shape[::-1], Image.Resampling[how.upper()]))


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


def name_of(source: object) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "The image"


def _check_size(height: int, width: int, name: str) -> None:
    if not 0 < height * width <= MAX_PIXELS:
        raise InputError(f"{name} is {width}×{height}; the limit is 1 to {MAX_PIXELS:,} pixels.")


def decode(source: StrPath | Image.Image | BinaryIO) -> Image.Image:
    name = name_of(source)
    if isinstance(source, str | os.PathLike):
        if re.match(r"\w{2,}://", name):
            raise InputError(f"{redact(name)} is a URL; download the photo, and pass its path.")
        source = Path(source).expanduser()
        if source.is_dir():
            raise InputError(f"{name} is a folder; pass one photo.")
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
    upright = ImageOps.exif_transpose(image)
    upright.format = image.format
    return upright


def _from_array(values: np.ndarray | torch.Tensor) -> Image.Image:
    if isinstance(values, torch.Tensor):  # PyTorch puts channels first, and a batch before them
        values = values[0] if values.ndim == 4 and len(values) == 1 else values
        is_channels_first = values.ndim == 3 and len(values) in (1, 3, 4)
        values = values.movedim(0, 2) if is_channels_first else values
    array = as_array(values)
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

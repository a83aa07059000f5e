"""From a pixel and a depth image to a point in the camera's frame."""

import os
from typing import Any

import numpy as np
from PIL import Image

from afford_lib.errors import InputError
from afford_lib.storage.images import as_array, decode, name_of

_NEAREST = 9  # measured pixels, whose median is not moved by a stray one at an edge


def read_depth(depth: Any, shape: tuple[int, int]) -> np.ndarray:
    """float32 of the photo's `shape`, with NaN in the holes."""
    if isinstance(depth, str | os.PathLike) and os.fspath(depth).lower().endswith(".npy"):
        try:
            depth = np.load(os.path.expanduser(depth))
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"Cannot read the depth in {depth}: {error}") from error
    elif isinstance(depth, str | os.PathLike | Image.Image):
        if not (image := decode(depth)).mode.startswith(("I", "F")):
            raise InputError(
                f"{name_of(depth)} has 8 bits a channel, so it is a picture of depth and not "
                "depth. Pass the 16-bit PNG, or an array."
            )
        depth = image
    values = as_array(depth)
    values = values.squeeze() if values.ndim > 2 else values
    if values.dtype.kind not in "iuf" or values.ndim != 2:
        raise InputError(f"Depth is (height, width) numbers, not {values.shape} of {values.dtype}.")
    if values.shape != shape:
        raise InputError(
            f"The depth is {values.shape[1]}×{values.shape[0]}, but the upright photo is "
            f"{shape[1]}×{shape[0]}. Align the depth to the colour image first."
        )
    is_measured = np.isfinite(values) & (values > 0)
    if np.ma.isMaskedArray(depth):
        is_measured &= ~np.ma.getmaskarray(depth).reshape(shape)
    if values.dtype.kind != "f":
        is_measured &= values != 2**16 - 1  # out of the sensor's range
    return np.where(is_measured, values.astype(np.float32), np.nan)


def read_intrinsics(intrinsics: Any) -> np.ndarray:
    """fx, fy, cx and cy, from those four or from the 3×3 camera matrix."""
    values = np.array(intrinsics, dtype=object)
    if values.shape == (3, 3) and values[2].tolist() == [0, 0, 1]:
        values = values[(0, 1, 0, 1), (0, 1, 2, 2)]
    if values.shape == (4,) and all(hasattr(value, "__float__") for value in values):
        numbers = values.astype(float)
        if np.isfinite(numbers).all() and numbers[:2].min() > 0:
            return numbers
    raise InputError("The intrinsics are (fx, fy, cx, cy) in pixels, with fx and fy above 0.")


def lift(
    point: tuple[int, int] | None, part: np.ndarray, depth: np.ndarray, intrinsics: np.ndarray
) -> np.ndarray:
    """x, y and z of `point`, by the depth nearest to it within `part`; NaN if that has none."""
    rows, columns = np.nonzero(part & ~np.isnan(depth))
    if point is None or not len(rows):
        return np.full(3, np.nan)
    distances = (columns - point[0]) ** 2 + (rows - point[1]) ** 2
    nearest = np.argpartition(distances, min(_NEAREST, len(rows)) - 1)[:_NEAREST]
    z = np.median(depth[rows[nearest], columns[nearest]])
    return np.append((point - intrinsics[2:]) / intrinsics[:2], 1) * z

"""Heat maps and outlines drawn over a photo."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy import ndimage

from afford_lib.storage.images import fit, resize_map, resize_photo

COLOURS = ((0, 200, 255), (255, 90, 200), (120, 255, 80), (255, 200, 0), (170, 130, 255))


def shrink(pixels: np.ndarray, side: int) -> np.ndarray:
    return resize_photo(pixels, fit(pixels.shape, side)) if max(pixels.shape[:2]) > side else pixels


def heat_colours() -> np.ndarray:
    """RGBA from 0 to 1 for 256 levels of heat: plasma, fading out towards zero."""
    from matplotlib import colormaps

    levels = np.linspace(0, 1, 256)
    return np.column_stack([colormaps["plasma"](levels)[:, :3], 0.8 * np.minimum(1, 2.5 * levels)])


def with_heat(pixels: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """Colour the photo by `heat`, from 0 to 1 and of any size. Cold areas stay as they are."""
    levels = np.rint(255 * resize_map(heat, pixels.shape).clip(0, 1)).astype(np.uint8)
    layer = Image.fromarray(np.rint(255 * heat_colours()).astype(np.uint8)[levels])
    photo = Image.fromarray(pixels).convert("RGBA")
    return np.array(Image.alpha_composite(photo, layer).convert("RGB"))


def key_html() -> str:
    """The colour key of `with_heat`."""
    stops = (f"rgba({r:.0%},{g:.0%},{b:.0%},{a:.2f})" for r, g, b, a in heat_colours()[::17])
    return (
        "<div style='font-size:12px;line-height:2'>heat 0 <span style='display:inline-block;"
        "width:9em;height:.8em;border:1px solid #888;"
        f"background:linear-gradient(to right,{','.join(stops)})'></span> 1 (act here)</div>"
    )


def with_outlines(
    pixels: np.ndarray, masks: Sequence[np.ndarray], colours: Sequence[tuple[int, int, int]]
) -> np.ndarray:
    """Outline each mask, the first on top. `colours` repeat if there are too few."""
    drawn = pixels.copy()
    for index in reversed(range(len(masks))):
        # SAM's masks are speckled at their own size, and each speck would get an outline.
        smooth = ndimage.gaussian_filter(masks[index].astype(np.float32), 1)
        mask = resize_map(smooth, pixels.shape) > 0.45
        drawn[mask & ~ndimage.binary_erosion(mask, iterations=2)] = colours[index % len(colours)]
    return drawn


def encode(pixels: np.ndarray, kind: str = "JPEG") -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind, quality=88)
    return buffer.getvalue()


def data_url(pixels: np.ndarray) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(encode(pixels)).decode()

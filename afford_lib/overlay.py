"""Heat maps and outlines drawn over a photo."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from afford_lib.storage.images import fit, resize_map, resize_photo

Mark = tuple[float, float, str]  # x and y from 0 to 1, and a label
_LONGEST_LABEL = 40
COLOURS = ((0, 200, 255), (255, 90, 200), (120, 255, 80), (255, 200, 0), (170, 130, 255))


def shrink(pixels: np.ndarray, side: int) -> np.ndarray:
    return resize_photo(pixels, fit(pixels.shape, side)) if max(pixels.shape[:2]) > side else pixels


def heat_colours() -> np.ndarray:
    """RGBA from 0 to 1 for 256 levels of heat: plasma less its dark end, fading out at zero."""
    from matplotlib import colormaps

    levels = np.linspace(0, 1, 256)
    colours = colormaps["plasma"](0.15 + 0.8 * levels)[:, :3]
    return np.column_stack([colours, 0.75 * np.minimum(1, 2 * levels)])


def with_heat(pixels: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """Colour the photo by `heat`, from 0 to 1 and of any size. Cold areas stay as they are."""
    levels = np.rint(255 * resize_map(heat, pixels.shape).clip(0, 1)).astype(np.uint8)
    layer = Image.fromarray(np.rint(255 * heat_colours()).astype(np.uint8)[levels])
    photo = Image.fromarray(pixels).convert("RGBA")
    return np.array(Image.alpha_composite(photo, layer).convert("RGB"))


def with_marks(pixels: np.ndarray, marks: Sequence[Mark]) -> np.ndarray:
    """A dot for each mark, and its label beside it wherever that covers no dot or earlier label."""
    image = Image.fromarray(pixels)
    draw, size = ImageDraw.Draw(image, "RGBA"), max(9, round(max(image.size) / 40))
    letters = font(size)
    points = [np.multiply(mark[:2], image.size) for mark in marks]
    taken = [np.r_[point - size / 3, point + size / 3] for point in points]
    for dot in taken:
        draw.ellipse(dot.tolist(), "white", "black", max(1, size // 8))
    for point, (*_, label) in zip(points, marks, strict=True):
        text = " ".join(label.split())
        text = text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"
        extent = np.array([draw.textlength(text, letters) + 0.6 * size, 1.4 * size])
        for side in ((0, -1), (0, 1), (1, 0), (-1, 0)):
            corner = point + side * (extent / 2 + 0.6 * size) - extent / 2
            corner = np.minimum(corner, image.size - extent).clip(0)
            box = np.r_[corner, corner + extent]
            if not any(
                (box[:2] < other[2:]).all() and (other[:2] < box[2:]).all() for other in taken
            ):
                draw.rounded_rectangle(box.tolist(), size / 4, (0, 0, 0, 170))
                draw.text(tuple(corner + extent / 2), text, "white", letters, "mm")
                taken.append(box)
                break
    return np.array(image)


def with_note(pixels: np.ndarray, text: str) -> np.ndarray:
    """`text` on a band across the bottom, large enough for a small panel."""
    image = Image.fromarray(pixels)
    draw, (width, height), size = (
        ImageDraw.Draw(image, "RGBA"),
        image.size,
        1 + min(image.width // 12, image.height // 3),
    )
    draw.rectangle((0, height - 1.5 * size, width, height), (0, 0, 0, 170))
    draw.text((width / 2, height - 0.75 * size), text, "white", font(size), "mm")
    return np.array(image)


def font(size: int) -> ImageFont.FreeTypeFont:
    from matplotlib import get_data_path

    path = f"{get_data_path()}/fonts/ttf/DejaVuSans.ttf"
    return ImageFont.truetype(path, size, layout_engine=ImageFont.Layout.BASIC)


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

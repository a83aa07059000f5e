"""Picking one instance by its position, size, colour, or nearness to a landmark."""

import functools
import re

import numpy as np
from scipy import spatial

from afford_lib.records import Region, landmark_of, nearest_region, union
from afford_lib.storage.images import Photo, fit, resize_mask, resize_photo

_RIVAL = 0.6  # of the best score: a fainter region is not trusted to be "the left one"
_LEAST_COLOUR = 0.15  # of an object's pixels
_COLOURS = "red orange yellow green blue purple pink brown black white grey".split()
_DIRECTIONS = {
    "left": "left",
    "right": "right",
    "middle": "mid|cent",
    "top": "top|up|high|above|back|far|furthe",
    "bottom": "bottom|low|below|front|fore|near|clos",
    "large": "big|larg|tall|long|huge|wide",
    "small": "small|little|tin[yi]|short|narrow",
}


def meanings(which: str) -> list[str]:
    """Of the words besides a landmark: each as a basic colour or a direction, colours first."""
    words = re.findall(
        r"[a-z]+", re.sub(r"\bnear [^,]*", "", which.lower().replace("gray", "grey"))
    )
    colours = [_colour_names()[word] for word in words if word in _colour_names()]
    ways = [way for w in words for way, stems in _DIRECTIONS.items() if re.match(stems, w)]
    return list(dict.fromkeys([*colours[-1:], *ways]))


def pick(which: str, regions: list[Region], others: list[Region], photo: Photo) -> list[Region]:
    """The regions, best first, that `which` describes. `others` may hold its landmark."""
    wanted = meanings(which)
    if colour := next((word for word in wanted if word in _COLOURS), None):
        shares = [_share_of(colour, region, photo) for region in regions]
        least = max(_LEAST_COLOUR, 0.7 * max(shares))
        regions = [region for region, share in zip(regions, shares, strict=True) if share >= least]
    ways, landmark = [word for word in wanted if word in _DIRECTIONS], landmark_of(which)
    marks = [region for region in others if region.object == landmark]
    if not regions or not (ways or marks):
        return regions
    regions = [region for region in regions if region.score >= _RIVAL * regions[0].score]
    places = [np.argwhere(r.coarse_mask) / r.coarse_mask.shape for r in regions]
    y, x = np.array([place.mean(axis=0) for place in places]).T
    size = np.sqrt([region.coarse_mask.mean() for region in regions])
    centre = np.median(x) if len(x) > 2 else 0.5
    costs = {"left": x, "right": -x, "middle": np.abs(x - centre), "top": y, "bottom": -y}
    cost = sum(((costs | {"large": -size, "small": size})[way] for way in ways), np.zeros(len(x)))
    if marks:
        marks = [mark for mark in marks if mark.score >= _RIVAL * marks[0].score]
        distance = nearest_region(marks, union(marks).shape)[1] / max(union(marks).shape)  # type: ignore[arg-type]
        cost += [3 * distance[region.coarse_mask].mean() for region in regions]
    return [regions[int(cost.argmin())]]


def _share_of(colour: str, region: Region, photo: Photo) -> float:
    pixels = resize_photo(photo.pixels, fit(photo.shape, 128))
    own = pixels[resize_mask(region.coarse_mask, pixels.shape)]
    return float(np.mean(_basic_colours(own / 255) == colour)) if len(own) else 0.0


def _basic_colours(rgb: np.ndarray) -> np.ndarray:
    """Of (n, 3) from 0 to 1. Indoors, a white thing is light grey, and a black one dark grey."""
    (tree, names), value = _shades(), rgb.max(axis=1)
    is_pale = np.ptp(rgb, axis=1) < 0.18 * value
    kinds = [value < 0.22, is_pale & (value > 0.78), is_pale]
    return np.select(kinds, ["black", "white", "grey"], names[tree.query(rgb)[1]])


@functools.cache
def _shades() -> tuple[spatial.KDTree, np.ndarray]:
    """The shades of the xkcd colour survey (CC0) that people gave one basic colour's name."""
    from matplotlib import colors

    named = {tuple(name[5:].split()): code for name, code in colors.XKCD_COLORS.items()}
    plain = {
        n: code for n, code in named.items() if n[-1] in _COLOURS and not {*n[:-1]} & {*_COLOURS}
    }
    tree = spatial.KDTree([colors.to_rgb(code) for code in plain.values()])
    return tree, np.array([name[-1] for name in plain])


@functools.cache
def _colour_names() -> dict[str, str]:
    """The basic colour of each colour word of CSS, such as "navy"."""
    from matplotlib import colors

    shades = np.array([colors.to_rgb(word) for word in colors.CSS4_COLORS])
    others = dict(zip(colors.CSS4_COLORS, _basic_colours(shades).tolist(), strict=True))
    return others | {colour: colour for colour in _COLOURS}

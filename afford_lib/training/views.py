"""The fixed views on which the shipped heads train: whole photos, mirrored crops and mosaics.

They are seeded by the photos, so that all runs share one set of cached features.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from afford_lib.datasets.outlines import Names, Outlined, Part, Source
from afford_lib.encoders.dino import Dino
from afford_lib.encoders.eyes import Eyes, Seen, grid_for
from afford_lib.encoders.hardware import Hardware
from afford_lib.encoders.siglip import Siglip
from afford_lib.encoders.upsampling import SCALE
from afford_lib.storage.files import digest
from afford_lib.storage.images import Box, resize_map, resize_photo
from afford_lib.training.feature_store import FeatureStore
from afford_lib.training.recipes import SeeingRecipe

# A crop's side: times that of what it shows, from and to, and its least share of the photo's.
_CROPS = {"rooms": (1.1, 4, 0.25), "doors": (3, 12, 0.35), "parts": (1.5, 4, 0.5)}
_MOSAIC = (480, 600)


@dataclass(frozen=True)
class View:
    """Its labels are at the size of the heads' maps."""

    kind: str
    key: str  # of its features
    objects: np.ndarray
    names: list[Names]
    is_complete: bool
    parts: list[Part]
    photo: Path | None  # None for a mosaic


class Views:
    def __init__(self, sources: Sequence[Source], eyes: Eyes, crops: bool) -> None:
        self.store = FeatureStore(eyes.identity, eyes.encode)
        pictures = tqdm(_pictures(sources, crops), "features", delay=3, mininterval=5)
        self.all = [self._view(*picture) for picture in pictures]

    def seen(self, view: View) -> Seen:
        return Seen.of(self.store[view.key], torch.device("cpu"))

    def _view(self, kind: str, picture: Outlined, photo: Path | None) -> View:
        size = [SCALE * length for length in grid_for(picture.pixels.shape)]
        parts = [
            replace(part, truth=_pooled(part.truth, size))
            for part in picture.parts
            if np.nanmax(part.truth) > 0.5
        ]
        objects = _nearest(picture.objects, size).astype(np.int16)
        key = self.store.add(picture.pixels)
        return View(kind, key, objects, picture.names, picture.is_complete, parts, photo)


def eyes_for(recipe: SeeingRecipe) -> Eyes:
    hardware = Hardware.choose(recipe.device, recipe.precision)
    return Eyes(Siglip(recipe.clip, hardware), Dino(recipe.backbone, hardware), recipe.beta)


def mirrored(seen: Seen, labels: Tensor) -> tuple[Seen, Tensor]:
    """Features mirrored as they are: not quite the mirrored photo's, but free."""
    return Seen(seen.vectors.flip(1), seen.tokens.flip(1), seen.pixels.flip(1)), labels.flip(-1)


def by_cell(objects: Tensor) -> Tensor:
    """The label at each cell's centre, in one row."""
    return objects[SCALE // 2 :: SCALE, SCALE // 2 :: SCALE].flatten()


def draw_cells(objects: Tensor, count: int, evenness: float, may_repeat: bool = False) -> Tensor:
    """Some labelled cells. At an `evenness` of 1, a small object gets as many as a large one."""
    chances = (objects > 0) * objects.bincount()[objects] ** -evenness
    return torch.multinomial(chances, count, may_repeat)


def _pictures(
    sources: Sequence[Source], crops: bool
) -> Iterator[tuple[str, Outlined, Path | None]]:
    for source in sources:
        picture = source.read()
        yield source.kind, picture, source.photo
        if crops and picture.focus:
            yield source.kind, _crop(picture, _window(picture, *_CROPS[source.kind])), source.photo
    close_ups = [source for source in sources if crops and source.kind == "parts"]
    for number in range(len(close_ups) // 2):  # these make small objects of large ones
        rng, across = np.random.default_rng(number), 2 + number % 3
        drawn = rng.choice(len(close_ups), across**2, replace=len(close_ups) < across**2)
        tiles = [close_ups[index].read() for index in drawn]
        flips = rng.random(len(tiles)) < 0.5
        whole = ((0, 0, tile.pixels.shape[1], tile.pixels.shape[0]) for tile in tiles)
        tiles = [_crop(t, box) if f else t for t, box, f in zip(tiles, whole, flips, strict=True)]
        yield "mosaics", _mosaic(tiles, across), None


def _window(picture: Outlined, closest: float, farthest: float, least: float) -> Box:
    rng = np.random.default_rng(int(digest(picture.pixels)[:8], 16))
    (height, width), focus = picture.pixels.shape[:2], picture.focus
    left, top, right, bottom = focus[rng.choice(len(focus), p=picture.focus_chances)]
    side = max(right - left, bottom - top) * rng.uniform(closest, farthest)
    side, stretch = max(side, least * max(height, width)), rng.uniform(0.85, 1.2)

    def span(low: int, high: int, length: float, limit: int) -> tuple[int, int]:
        length = min(length, 0.9 * limit)
        centre = (low + high) / 2 + rng.uniform(-0.5, 0.5) * max(length - (high - low), 0)
        start = int(np.clip(centre - length / 2, 0, limit - length))
        return start, start + max(1, int(length))

    left, right = span(left, right, side * stretch, width)
    top, bottom = span(top, bottom, side / stretch, height)
    return left, top, right, bottom


def _crop(picture: Outlined, box: Box) -> Outlined:
    def cut(values: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(values[box[1] : box[3], box[0] : box[2]][:, ::-1])

    parts = [replace(part, truth=cut(part.truth)) for part in picture.parts]
    return replace(picture, pixels=cut(picture.pixels), objects=cut(picture.objects), parts=parts)


def _mosaic(tiles: list[Outlined], across: int) -> Outlined:
    height, width = size = (_MOSAIC[0] // across, _MOSAIC[1] // across)
    mosaic = Outlined(np.zeros((*_MOSAIC, 3), np.uint8), np.zeros(_MOSAIC, np.int64), [], False)
    for number, tile in enumerate(tiles):
        row, column = divmod(number, across)
        place = np.s_[row * height : (row + 1) * height, column * width : (column + 1) * width]
        mosaic.pixels[place] = resize_photo(tile.pixels, size)
        objects = _nearest(tile.objects, size)
        mosaic.objects[place] = (objects + len(mosaic.names)) * (objects > 0)
        mosaic.names.extend(tile.names)
        for part in tile.parts:
            truth = np.full(_MOSAIC, np.nan, np.float32)  # other tiles may show the same object
            truth[place] = resize_map(part.truth, size)
            mosaic.parts.append(replace(part, truth=truth))
    return mosaic


def _nearest(labels: np.ndarray, size: Sequence[int]) -> np.ndarray:
    axes = ((np.arange(new) + 0.5) * old / new for old, new in zip(labels.shape, size, strict=True))
    return labels[np.ix_(*(axis.astype(int) for axis in axes))]


def _pooled(truth: np.ndarray, size: list[int]) -> np.ndarray:
    """NaN, which marks a mosaic's other tiles, stays only where there is nothing else."""
    layers = torch.tensor(np.stack([np.nan_to_num(truth), ~np.isnan(truth)]))
    means, known = functional.adaptive_avg_pool2d(layers, (size[0], size[1]))
    return means.masked_fill(known == 0, torch.nan).half().numpy()

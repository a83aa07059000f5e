"""Our localizer: a trained head on the grounder's features, looking closer at small objects."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from afford_lib.encoders.eyes import grid_for
from afford_lib.localization.trained import OnHead
from afford_lib.records import Region, Regions, SubAction, nearest_region
from afford_lib.storage.images import (
    Box,
    ImageLike,
    Photo,
    bounding_box,
    fit,
    load_photo,
    resize_map,
)

_CANVAS = 192  # long side of the maps, before they are enlarged to the photo


@dataclass(frozen=True)
class OnParts(OnHead):
    """docs/results.md gives the measured effect of each field."""

    too_small: float = 6  # cells of the photo's grid, below which an object gets a close-up
    close_ups: int = 2  # at most, for one step
    worth_a_look: float = 0.25  # a score; so a lower threshold never runs a backbone
    reach: float = 0.12  # of the photo: heat falls by 1/e this far outside the chosen regions
    smoothing: float = 0.006  # of the photo

    def __call__(self, image: ImageLike, step: SubAction, regions: Sequence[Region]) -> np.ndarray:
        photo = load_photo(image)
        canvas = fit(photo.shape, _CANVAS)
        # The head sees the object's likely regions whatever the threshold, so that can slide.
        ranked = regions.ranked if isinstance(regions, Regions) else regions
        own = [region for region in ranked if region.object == step.object]
        likely = [region for region in own if region.score >= own[0].score / 4]
        everyone = list(dict.fromkeys([*regions, *likely]))
        heat = self._heat(photo, step, likely, canvas)
        for region in [r for r in regions if r.score > self.worth_a_look and self._is_small(r)][
            : self.close_ups
        ]:
            self._look_closer(photo, step, region, heat)
        weights = [(region.score / regions[0].score) ** 2 for region in regions]
        owner, distance = nearest_region(everyone, canvas)
        heat *= np.pad(weights, (0, len(everyone) - len(weights)))[owner]
        heat *= np.exp(-distance / (self.reach * _CANVAS))
        # With nothing beyond the frame, so that an object cut by it does not peak on the cut.
        return ndimage.gaussian_filter(heat, self.smoothing * _CANVAS, mode="constant")

    def _heat(
        self, photo: Photo, step: SubAction, regions: list[Region], canvas: tuple[int, int]
    ) -> np.ndarray:
        mask = np.any([region.coarse_mask for region in regions], axis=0)
        return resize_map(self.head.heat(photo, step, mask), canvas).copy()

    def _is_small(self, region: Region) -> bool:
        rows, columns = grid_for(region.shape)
        left, top, right, bottom = bounding_box(region.coarse_mask, (rows, columns))
        return self.head.can_look_closer and max(right - left, bottom - top) < self.too_small

    def _look_closer(self, photo: Photo, step: SubAction, region: Region, heat: np.ndarray) -> None:
        left, top, right, bottom = box = _square_around(region, heat.shape)
        window = tuple(np.divide(box, heat.shape[::-1] * 2).tolist())
        close = self.head.heat(photo, step, region.coarse_mask, window)
        place = heat[top:bottom, left:right]
        place[:] = (place + 3 * resize_map(close, place.shape)) / 4


def _square_around(region: Region, shape: tuple[int, ...]) -> Box:
    left, top, right, bottom = bounding_box(region.coarse_mask, shape)
    half = max(0.8 * (right - left), 0.8 * (bottom - top), 0.05 * max(shape))
    x, y = (left + right) / 2, (top + bottom) / 2
    corners = np.clip([x - half, y - half, x + half, y + half], 0, shape[::-1] * 2)
    left, top, right, bottom = np.rint(corners).astype(int).tolist()
    return left, top, right, bottom

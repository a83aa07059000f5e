"""The paper's localizer (§4.3): one pass over the photo, with its background masked off."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from afford_lib.localization.trained import OnHead
from afford_lib.metrics import min_max
from afford_lib.records import Region, Regions, SubAction, union
from afford_lib.storage.images import ImageLike, load_photo, resize_map, resize_mask


@dataclass(frozen=True)
class OnPhoto(OnHead):
    masked: bool

    def __call__(self, image: ImageLike, step: SubAction, regions: Sequence[Region]) -> np.ndarray:
        pixels = load_photo(image).pixels
        if self.masked:  # the full-view mask keeps the other steps' objects too
            kept = regions.chosen if isinstance(regions, Regions) else regions
            pixels = pixels * resize_mask(union(kept), pixels.shape)[..., None]
        maps = self.head.maps(pixels, self.head.queries(step))
        return resize_map(np.mean([min_max(heat) for heat in maps], axis=0), pixels.shape)

"""The paper's localizer (§4.3): one pass over the photo, with its background masked off."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from afford_lib.localization.trained import OnHead
from afford_lib.metrics import min_max
from afford_lib.records import Region, Regions, SubAction, union
from afford_lib.storage.images import ImageLike, Photo, load_photo, resize_map, resize_mask


@dataclass(frozen=True)
class OnPhoto(OnHead):
    masked: bool

    def __call__(self, image: ImageLike, step: SubAction, regions: Sequence[Region]) -> np.ndarray:
        photo, mask = load_photo(image), np.ones((1, 1), bool)
        if self.masked:  # the full-view mask keeps the other steps' objects too
            mask = union(regions.chosen if isinstance(regions, Regions) else regions)
            kept = resize_mask(mask, photo.pixels.shape)
            photo = Photo(photo.pixels * kept[..., None], photo.shape)
        return resize_map(min_max(self.head.heat(photo, step, mask)), photo.pixels.shape)

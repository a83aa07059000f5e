"""Sharper outlines on request: SAM redraws another grounder's regions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from afford_lib.encoders.sam import Sam
from afford_lib.records import Plan, Region
from afford_lib.storage.images import ImageLike, load_photo, resize_mask
from afford_lib.timing import stage

_MOST = 16  # regions, the best ones


@dataclass(frozen=True)
class Sharper:
    grounder: Any
    sam: Sam
    side: int

    def __call__(self, image: ImageLike, plan: Plan) -> list[Region]:
        photo = load_photo(image)
        if not (regions := self.grounder(photo, plan)):
            return []
        with stage("SAM"):
            embedding = self.sam.embed(photo, self.side)
            boxes = np.array([region.box for region in regions[:_MOST]]) / (photo.shape[::-1] * 2)
            outlines = self.sam.outline(embedding, boxes) > 0
        for index, outline in enumerate(outlines):
            old = regions[index]
            mask = resize_mask(old.coarse_mask, outline.shape)
            if 2 * np.count_nonzero(mask & outline) > np.count_nonzero(mask | outline):
                regions[index] = Region.on_photo(old.object, old.score, outline, photo.shape)
        return list(regions)

    @property
    def checkpoint(self) -> Any:
        return self.grounder.checkpoint

    def models(self) -> dict[str, str]:
        return dict(self.grounder.models(), sam=self.sam.weights.identity)

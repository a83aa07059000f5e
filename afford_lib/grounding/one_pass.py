"""Our grounder: a trained decoder on one SigLIP and one DINO pass."""

from dataclasses import dataclass, replace

import numpy as np

from afford_lib.grounding.finder import Finder
from afford_lib.grounding.proposals import Proposals
from afford_lib.records import Plan, Region
from afford_lib.storage.checkpoints import Checkpoint
from afford_lib.storage.images import ImageLike, Photo, load_photo


@dataclass(frozen=True)
class OnePass:
    """A score is the chance of presence × usefulness, so the scene decides among the candidates."""

    finder: Finder
    propose: Proposals | None = None  # other masks to score, in place of the decoder's own
    same_object: float = 0.6  # two regions are one object if they share this much of the smaller
    target_weight: float = 0.6  # what is only acted upon stays fainter than its tool

    def __call__(self, image: ImageLike, plan: Plan) -> list[Region]:
        photo, kept = load_photo(image), list[Region]()
        for region in sorted(self._candidates(photo, plan), key=lambda region: -region.score):
            if not any(self._repeats(region, better, plan) for better in kept):
                kept.append(region)
        return _yielding(kept, plan)

    def look_ahead(self, photos: list[Photo]) -> None:
        self.finder.eyes.look_ahead(photos)

    @property
    def checkpoint(self) -> Checkpoint:
        return self.finder.checkpoint

    def models(self) -> dict[str, str]:
        return self.finder.models() | (self.propose.models() if self.propose else {})

    def _candidates(self, photo: Photo, plan: Plan) -> list[Region]:
        if self.propose:
            masks = list(self.propose(photo, plan))
            found = [self.finder.rate(photo, name, masks) for name in plan.objects]
        else:
            found = self.finder.find(photo, plan)
        return [
            Region.on_photo(name, score, mask, photo.shape)
            for name, own in zip(plan.objects, found, strict=True)
            for weight in [plan.weight(name) * (self.target_weight if name in plan.targets else 1)]
            for chance, mask in own
            if (score := weight * chance) > 0.01
        ]

    def _repeats(self, region: Region, better: Region, plan: Plan) -> bool:
        areas = [np.count_nonzero(one.coarse_mask) for one in (region, better)]
        shared = np.count_nonzero(region.coarse_mask & better.coarse_mask)
        # A mug is the cup that was found, but a knife within a table is still a knife.
        are_alternatives = any({region.object, better.object} <= set(need) for need in plan.needs)
        return bool(shared > self.same_object * (min(areas) if are_alternatives else max(areas)))


def _yielding(ranked: list[Region], plan: Plan) -> list[Region]:
    """A wish's stand-ins fade as far as they trail its best answer, as a rug does beside a bed.

    Not if selection may yet drop that answer, as refused or as the wrong instance.
    """
    if not plan.usefulness or plan.dark or any(step.which for step in plan.steps):
        return ranked
    best = {r.object: r.score for r in reversed(ranked) if r.object not in plan.targets}
    shares = dict.fromkeys(plan.objects, 1.0)
    for need in plan.needs:
        found = {name: best[name] for name in need if name in best}
        shares |= {name: score / max(found.values()) for name, score in found.items()}
    faded = (replace(region, score=region.score * shares[region.object]) for region in ranked)
    return sorted(faded, key=lambda region: -region.score)

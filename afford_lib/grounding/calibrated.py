"""Our grounder: SigLIP's patches pooled under SAM's masks, against a whole vocabulary."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import special
from torch.nn import functional

from afford_lib.encoders.clip import Clip
from afford_lib.grounding.names import Classes, usefulness
from afford_lib.grounding.proposals import Proposals
from afford_lib.records import Plan, Region
from afford_lib.storage import cache
from afford_lib.storage.files import digest
from afford_lib.storage.images import ImageLike, Photo, load_photo
from afford_lib.timing import stage


@dataclass(frozen=True)
class CalibratedGrounder:
    """A score is presence × usefulness, so the scene decides among the reasoner's candidates."""

    propose: Proposals
    clip: Clip
    alpha: float

    def __call__(self, image: ImageLike, plan: Plan) -> list[Region]:
        photo, classes = load_photo(image), Classes.among(plan.objects)
        masks = self.propose(photo, plan)
        if not len(masks):
            return []
        with stage("CLIP"):
            vectors = _embed_pooled(self.clip, photo, masks)
            similarity = np.einsum("mc,nc->mn", vectors, self.clip.texts(classes.texts))
        # Summed, so that a mask torn between two useful names still counts.
        useful = classes.counts_as * usefulness(plan)
        chances = special.softmax(similarity / self.alpha, axis=1)
        scores = chances @ useful.max(axis=1)
        by_own_name = chances[:, [classes.names.index(name) for name in plan.objects]]
        by_object = chances @ useful + 0.01 * by_own_name  # breaks the tie of "cup" with "mug"
        regions: list[Region] = []
        for index in np.argsort(-scores, kind="stable"):
            name = plan.objects[by_object[index].argmax()]
            region = Region.on_photo(name, scores[index], masks[index], photo.shape)
            redundant = any(_only_holds(region, other) for other in regions if not other.redundant)
            regions.append(replace(region, redundant=redundant))
        return regions

    def models(self) -> dict[str, str]:
        return {"sam": self.propose.sam.weights.identity, "clip": self.clip.weights_identity}


def _embed_pooled(clip: Clip, photo: Photo, masks: np.ndarray) -> np.ndarray:
    """Pool the photo's patches under each mask, which costs next to nothing."""

    def pool() -> cache.Arrays:
        patches = torch.from_numpy(clip.patches(photo))
        grid = (patches.shape[0], patches.shape[1])
        shares = functional.adaptive_avg_pool2d(torch.tensor(masks).float(), grid)
        shares = functional.normalize(shares.flatten(1), p=1)
        return {"vectors": clip.finish_pooling((shares @ patches.flatten(0, 1)).numpy())}

    return cache.cached("pooled patches", digest(clip.identity, photo.key, masks), pool)["vectors"]


def _only_holds(region: Region, better: Region) -> bool:
    """Whether `region` owes its score to containing `better`, as a table does to its cup."""
    inside = np.count_nonzero(region.coarse_mask & better.coarse_mask)
    return bool(
        region.object == better.object
        and region.score < 0.6 * better.score
        and inside > 0.7 * np.count_nonzero(better.coarse_mask)
    )

"""The paper's grounder (§4.2): SAM's masks, CLIP on a crop of each, and Eq. 3."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from afford_lib.encoders.clip import OpenClip
from afford_lib.encoders.siglip import Siglip, caption
from afford_lib.grounding.proposals import Proposals
from afford_lib.records import Plan, Region
from afford_lib.storage import cache
from afford_lib.storage.images import ImageLike, Photo, bounding_box, load_photo, widen
from afford_lib.timing import stage


def equation_3(similarity: np.ndarray, alpha: float) -> np.ndarray:
    """Cosine similarities (masks, objects) to probabilities. Each row sums to 1, a wall's too."""
    return special.softmax(similarity / alpha, axis=-1)


def embed_crops(clip: OpenClip | Siglip, photo: Photo, masks: np.ndarray) -> np.ndarray:
    """Unit vectors (masks, width) of the photo's crop around each mask."""
    shape = photo.pixels.shape
    boxes = [widen(bounding_box(mask, shape), shape, margin=0.1, least=16) for mask in masks]
    crops = [photo.pixels[top:bottom, left:right] for left, top, right, bottom in boxes]
    title = f"crops for {type(clip).__name__}"
    return cache.cached_rows(title, clip.identity, crops, clip.encode_crops).astype(np.float32)


@dataclass(frozen=True)
class _OnCrops:
    propose: Proposals
    clip: OpenClip | Siglip

    def similarity(self, photo: Photo, plan: Plan, texts: list[str]) -> tuple[np.ndarray, ...]:
        """The masks, and their cosine similarities (masks, texts)."""
        masks = self.propose(photo, plan)
        if not len(masks):
            return masks, np.zeros((0, len(texts)))
        with stage("CLIP"):
            return masks, embed_crops(self.clip, photo, masks) @ self.clip.texts(texts).T

    def models(self) -> dict[str, str]:
        return self.propose.models() | {"clip": self.clip.weights_identity}


@dataclass(frozen=True)
class Eq3Grounder(_OnCrops):
    alpha: float

    def __call__(self, image: ImageLike, plan: Plan) -> list[Region]:
        photo = load_photo(image)
        masks, similarity = self.similarity(photo, plan, list(map(caption, plan.objects)))
        return [
            Region.on_photo(plan.objects[chances.argmax()], chances.max(), mask, photo.shape)
            for mask, chances in zip(masks, equation_3(similarity, self.alpha), strict=True)
        ]


class InstructionGrounder(_OnCrops):
    """Table 4 without the plan's objects. Eq. 3 over one text would accept every mask."""

    def __call__(self, image: ImageLike, plan: Plan) -> list[Region]:
        photo = load_photo(image)
        masks, similarity = self.similarity(photo, plan, [plan.instruction])
        return [
            Region.on_photo(plan.objects[0], score, mask, photo.shape)
            for mask, score in zip(masks, similarity[:, 0], strict=True)
        ]

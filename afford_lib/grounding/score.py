"""Step 2: how much each mask, or each patch, looks like each name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import resources

import numpy as np
import torch
from scipy import ndimage, special
from torch.nn import functional

from afford_lib.encoders.clip import Clip
from afford_lib.images import Photo, bounding_box, widen

_PATCH_ALPHA = 1 / 70


@dataclass(frozen=True)
class Classes:
    """The names that a mask is compared with."""

    names: list[str]
    wanted: list[str]
    counts_as: np.ndarray  # bool (names, wanted)
    template: str = "a photo of a {}."

    @classmethod
    def alone(cls, wanted: list[str]) -> "Classes":
        """Eq. 3's: the wanted objects and nothing else."""
        return cls(wanted, wanted, np.eye(len(wanted), dtype=bool))

    @classmethod
    def of_instruction(cls, instruction: str) -> "Classes":
        """For the ablation without objects: the raw instruction is the only text."""
        return cls([instruction], ["object"], np.ones((1, 1), dtype=bool), "{}")

    @classmethod
    def among(cls, kinds: Mapping[str, Sequence[str]], others: Sequence[str]) -> "Classes":
        """The wanted objects, each with its `kinds`, against other objects and backgrounds."""
        names = list(dict.fromkeys([*others, *_backgrounds(), *kinds]))
        counts_as = [[name == key or name in kinds[key] for key in kinds] for name in names]
        return cls(names, list(kinds), np.array(counts_as, dtype=bool))

    def vectors(self, clip: Clip) -> np.ndarray:
        return clip.texts([self.template.format(name.replace("_", " ")) for name in self.names])

    def probabilities(self, similarity: np.ndarray, alpha: float) -> np.ndarray:
        """Eq. 3 over all the names: (..., names) to (..., wanted)."""
        return special.softmax(similarity / alpha, axis=-1) @ self.counts_as


def patch_similarity(clip: Clip, photo: Photo, classes: Classes) -> np.ndarray:
    """Cosine similarity, (rows, columns, names)."""
    vectors = torch.from_numpy(clip.patch_vectors(photo))
    return (vectors @ torch.from_numpy(classes.vectors(clip)).T).numpy()


def evidence(clip: Clip, photo: Photo, classes: Classes, weights: np.ndarray) -> np.ndarray:
    """The chance that each patch shows a wanted object, weighed by its usefulness."""
    similarity = patch_similarity(clip, photo, classes)
    smoothed = (similarity + ndimage.uniform_filter(similarity, (3, 3, 1))) / 2
    return (classes.probabilities(smoothed, _PATCH_ALPHA) * weights).max(axis=-1)


def embed_pooled(clip: Clip, patches: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Pool the photo's patches under each mask, which costs next to nothing."""
    shares = functional.adaptive_avg_pool2d(torch.tensor(masks).float(), patches.shape[:2])
    shares = functional.normalize(shares.flatten(1), p=1)
    return clip.finish_pooling((shares @ torch.from_numpy(patches).flatten(0, 1)).numpy())


def embed_crops(clip: Clip, photo: Photo, masks: np.ndarray) -> np.ndarray:
    """The paper's way: encode the photo's crop around each mask."""
    shape = photo.pixels.shape
    boxes = [widen(bounding_box(mask, shape), shape, margin=0.1, least=16) for mask in masks]
    return clip.crops([photo.pixels[top:bottom, left:right] for left, top, right, bottom in boxes])


@cache
def _backgrounds() -> list[str]:
    path = resources.files("afford_lib.grounding") / "background.txt"
    return path.read_text(encoding="utf-8").splitlines()

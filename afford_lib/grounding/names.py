"""The names that a mask, or a patch, is compared with."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage, special

from afford_lib.encoders.clip import Clip
from afford_lib.reasoning import vocabulary
from afford_lib.records import Plan
from afford_lib.storage.images import Photo

_BACKGROUNDS = Path(__file__).with_name("background.txt").read_text(encoding="utf-8")
_PATCH_ALPHA = 1 / 70
# A target is only acted upon, so a doubtful one is better left out.
_TARGET_WEIGHT = 0.3


@dataclass(frozen=True)
class Classes:
    names: list[str]
    counts_as: np.ndarray  # bool (names, wanted objects)

    @classmethod
    def alone(cls, wanted: list[str]) -> "Classes":
        """Eq. 3's: the wanted objects and nothing else."""
        return cls(wanted, np.eye(len(wanted), dtype=bool))

    @classmethod
    def among(cls, wanted: list[str]) -> "Classes":
        """The wanted objects, each with its kinds, against other objects and backgrounds."""
        others = [entry.name for entry in vocabulary.entries()]
        names = list(dict.fromkeys([*others, *_BACKGROUNDS.splitlines(), *wanted]))
        kinds = [{name, *vocabulary.kinds(name)} for name in wanted]
        return cls(names, np.array([[name in group for group in kinds] for name in names]))

    @property
    def texts(self) -> list[str]:
        return [Clip.caption(name) for name in self.names]


def usefulness(plan: Plan) -> np.ndarray:
    return np.array(
        [plan.weight(n) * (_TARGET_WEIGHT if n in plan.targets else 1) for n in plan.objects]
    )


def evidence(clip: Clip, photo: Photo, plan: Plan) -> np.ndarray:
    """The chance that each patch shows a wanted object, weighed by its usefulness."""
    classes = Classes.among(plan.objects)
    similarity = clip.patch_similarity(photo, classes.texts)
    smoothed = (similarity + ndimage.uniform_filter(similarity, (3, 3, 1))) / 2
    chances = special.softmax(smoothed / _PATCH_ALPHA, axis=-1) @ classes.counts_as
    return (chances * usefulness(plan)).max(axis=-1)

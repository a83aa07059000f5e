"""Step 3: which masks count. It runs no network, so a threshold can be tried at once."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from afford_lib.grounding.score import Classes
from afford_lib.images import bounding_box
from afford_lib.records import Plan, Region
from afford_lib.settings import Settings

# A target is only acted upon, so a doubtful one is better left out.
_TARGET_WEIGHT = 0.3


@dataclass(frozen=True)
class Candidates:
    """Everything that selection needs of one photo and one plan."""

    masks: np.ndarray  # bool (masks, h, w)
    similarity: np.ndarray  # cosine, (masks, names)
    classes: Classes
    shape: tuple[int, int]  # of the photo


def weights(plan: Plan, names: list[str]) -> np.ndarray:
    return np.array([plan.weight(n) * (_TARGET_WEIGHT if n in plan.targets else 1) for n in names])


def rank(candidates: Candidates, plan: Plan, settings: Settings) -> list[Region]:
    """Every mask as a region, best first."""
    if not len(candidates.masks):
        return []
    classes, similarity = candidates.classes, candidates.similarity
    if not settings.use_objects:
        by_object, scores = similarity, similarity[:, 0]
    elif settings.selection == "eq3":
        by_object = classes.probabilities(similarity, settings.temperature)
        scores = by_object.max(axis=1)
    else:
        # Usefulness × presence, summed so that a mask torn between two useful names still counts.
        useful = classes.counts_as * weights(plan, classes.wanted)
        chances = special.softmax(similarity / settings.temperature, axis=1)
        scores = chances @ useful.max(axis=1)
        by_own_name = chances[:, [classes.names.index(name) for name in classes.wanted]]
        by_object = chances @ useful + 0.01 * by_own_name  # breaks the tie of "cup" with "mug"
    return [
        Region(
            object=classes.wanted[by_object[index].argmax()],
            score=float(scores[index]),
            box=bounding_box(candidates.masks[index], candidates.shape),
            coarse_mask=candidates.masks[index],
            shape=candidates.shape,
        )
        for index in np.argsort(-scores, kind="stable")
    ]


def select(ranked: list[Region], plan: Plan, settings: Settings) -> list[Region]:
    """The regions that count, best first; none if nothing serves."""
    if not settings.use_objects:
        return ranked[: settings.masks_without_objects]
    chosen = [region for region in ranked if region.score > settings.cutoff]
    if settings.selection == "eq3":
        return chosen
    kept: list[Region] = []
    for region in chosen:
        if not any(_only_holds(region, better) for better in kept):
            kept.append(region)
    return kept if any(region.object not in plan.targets for region in kept) else []


def _only_holds(region: Region, better: Region) -> bool:
    """Whether `region` owes its score to containing `better`, as a table does to its cup."""
    inside = np.count_nonzero(region.coarse_mask & better.coarse_mask)
    return bool(
        region.object == better.object
        and region.score < 0.6 * better.score
        and inside > 0.7 * np.count_nonzero(better.coarse_mask)
    )

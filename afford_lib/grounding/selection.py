"""Which of a grounder's regions count. No network runs, so a threshold can be tried at once."""

import numpy as np

from afford_lib.grounding.which import pick
from afford_lib.records import Plan, Region
from afford_lib.storage.images import Photo


def above(threshold: float, ranked: list[Region], plan: Plan, photo: Photo) -> list[Region]:
    """The plan's objects that pass `threshold`; none if they are all merely acted upon."""
    passing = [region for region in ranked if region.score > threshold]
    chosen = _as_planned(passing, plan, photo)
    return chosen if any(region.object not in plan.targets for region in chosen) else []


def best(count: int, ranked: list[Region], plan: Plan, photo: Photo) -> list[Region]:
    return _as_planned(ranked, plan, photo)[:count]


def _as_planned(regions: list[Region], plan: Plan, photo: Photo) -> list[Region]:
    """Without what is to stay dark under another name, and with one instance where one is meant."""
    wanted = set(plan.objects)
    dark = [region for region in regions if region.object in plan.dark]
    allowed = [
        region
        for region in regions
        if region.object in wanted and not any(_is_really(region, other, plan) for other in dark)
    ]
    kept: list[Region] = []
    for need in plan.needs:  # its alternatives compete for "the left one"
        steps = [step for step in plan.steps if step.object in need]
        for which in dict.fromkeys(step.which for step in steps):
            names = {step.object for step in steps if step.which == which}
            group = [region for region in allowed if region.object in names]
            kept += pick(which, group, regions, photo) if which and group else group
    return [region for region in regions if region in kept]


def _is_really(region: Region, dark: Region, plan: Plan) -> bool:
    """Whether it is `dark` itself, as against a thing that lies on it."""
    shared = np.count_nonzero(region.coarse_mask & dark.coarse_mask)
    own, other = (np.count_nonzero(one.coarse_mask) for one in (region, dark))
    is_as_likely = dark.score * plan.weight(region.object) > region.score / 2
    return bool(is_as_likely and shared > own / 2 and shared > other / 5)

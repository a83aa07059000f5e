"""What each stage is given and must return. Any plain callable of these forms can stand in."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from PIL import Image

from afford_lib.errors import InputError, StageError
from afford_lib.records import MAX_OBJECTS, Plan, Region, SubAction
from afford_lib.storage.images import (
    WORKING_SIDE,
    Photo,
    as_map,
    bounding_box,
    check_proportions,
    fit,
    resize_mask,
)
from afford_lib.storage.provenance import is_kit


class Reasoner(Protocol):
    def __call__(self, instruction: str, image: Image.Image | None, /) -> Plan:
        """`image` is the upright RGB photo, or None under `model.plan(text)`."""


class Grounder(Protocol):
    def __call__(self, image: Image.Image, plan: Plan, /) -> Iterable[Region]:
        """Scored regions of the plan's objects. The threshold is applied afterwards."""


class Localizer(Protocol):
    def __call__(
        self, image: Image.Image, step: SubAction, regions: Sequence[Region], /
    ) -> np.ndarray:
        """Where on `regions` to carry out `step`: (h, w) in the photo's proportions, any scale."""


def name_of(stage: object) -> str:
    stage = getattr(stage, "func", stage)  # of a functools.partial
    return str(getattr(stage, "__name__", type(stage).__name__))


def run_reasoner(reasoner: Reasoner, instruction: str, photo: Photo | None) -> Plan:
    plan = reasoner(instruction, _picture(reasoner, photo) if photo else None)
    if not isinstance(plan, Plan):
        raise StageError(
            f"The reasoner {name_of(reasoner)} must return a Plan, as Plan.parse('hold: cup') "
            f"does, not {type(plan).__name__}."
        )
    return plan


def run_grounder(grounder: Grounder, photo: Photo, plan: Plan) -> list[Region]:
    """Its regions, best first, with masks of one size and boxes in the photo's pixels.

    It is asked once more for the plan's refused objects and landmarks, if there are any.
    """
    regions = [r for r in _ask_grounder(grounder, photo, plan) if r.object not in plan.dark]
    if plan.dark:
        # The wanted objects stay in, at no usefulness, for a grounder that scores by contrast.
        needs = tuple((name,) for name in (*plan.dark, *plan.objects))[:MAX_OBJECTS]
        weights = {name: 0.0 for (name,) in needs if name in plan.objects}
        others = Plan((), needs, usefulness=weights, instruction=plan.instruction)
        regions += [r for r in _ask_grounder(grounder, photo, others) if r.object in plan.dark]
    size = max((region.coarse_mask.shape for region in regions), default=photo.shape)
    size = fit(size, min(max(size), WORKING_SIDE))
    fitted = [
        region
        if (region.shape, region.coarse_mask.shape) == (photo.shape, size)
        else replace(
            region,
            box=bounding_box(region.coarse_mask, photo.shape),
            coarse_mask=resize_mask(region.coarse_mask, size),
            shape=photo.shape,
        )
        for region in regions
        if region.coarse_mask.any()
    ]
    return sorted(fitted, key=lambda region: -region.score)


def _ask_grounder(grounder: Grounder, photo: Photo, plan: Plan) -> list[Region]:
    returned = grounder(_picture(grounder, photo), plan)
    regions = list(returned) if isinstance(returned, Iterable) else None
    if regions is None or not all(isinstance(region, Region) for region in regions):
        kinds = {type(item).__name__ for item in regions or ()} - {"Region"}
        raise StageError(
            f"The grounder {name_of(grounder)} must return a list of "
            f"Region.from_mask(object, score, mask), not {type(returned).__name__}"
            + (f" of {min(kinds)}." if kinds else ".")
        )
    for region in regions:
        name = f"The grounder {name_of(grounder)} must return masks in the photo's proportions. One"
        _as_stage_error(check_proportions, region.shape, photo.shape, name)
    return regions


def run_localizer(
    localizer: Localizer, photo: Photo, step: SubAction, regions: Sequence[Region]
) -> np.ndarray | None:
    """Its map as float32 from 0 to 1, or None if that is all zero."""
    name = f"The localizer {name_of(localizer)} must return a map in the photo's proportions. It"
    heat = _as_stage_error(as_map, localizer(_picture(localizer, photo), step, regions), name)
    _as_stage_error(check_proportions, heat.shape, photo.shape, name)
    heat = heat - min(heat.min(), 0)
    return heat / heat.max() if heat.any() else None


def _picture(stage: object, photo: Photo) -> Any:
    """The kit's own stages also take the reduced photo, which saves reducing it again."""
    return photo if is_kit(stage) else photo.image()


def _as_stage_error(check: Any, *arguments: object) -> Any:
    try:
        return check(*arguments)
    except InputError as error:
        raise StageError(str(error)) from None

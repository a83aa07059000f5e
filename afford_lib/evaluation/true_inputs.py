"""Giving one stage after another its true input, to see where the errors come from."""

from dataclasses import replace

import numpy as np

from afford_lib.datasets.samples import Sample
from afford_lib.pipeline import WorldAfford
from afford_lib.prediction import Prediction
from afford_lib.reasoning import vocabulary
from afford_lib.records import Plan, Region, SubAction
from afford_lib.storage.images import bounding_box, fit, load_photo, resize_map, resize_mask


def true_plan(sample: Sample) -> Plan | None:
    """The labelled objects. A sample that labels none keeps the reasoner's plan."""
    if not sample.objects:
        return None
    steps = []
    for name in sample.objects:
        entry = vocabulary.find_head(name)
        usual = entry.uses[0] if entry and not sample.action else vocabulary.Use("use", None)
        steps.append(SubAction(sample.action or usual.action, name, sample.part or usual.part))
    return Plan(tuple(steps))


def predict_given(model: WorldAfford, sample: Sample, plan: Plan, given: str) -> Prediction:
    """`given` is up to "plan"; "selection", the best choice among the proposals too; or "mask"."""
    photo = load_photo(sample.image)
    if given in ("instruction", "plan"):
        return model.predict(photo, sample.instruction, plan=plan)
    truth = sample.truth() > 0.5
    chosen: list[Region] = []
    if given == "selection":
        proposed = [region for region in model.ground(photo, plan) if region.object in plan.objects]
        chosen = _best_union(proposed, truth)
    elif truth.any() and plan.objects:
        mask = resize_map(truth, fit(photo.shape, 256)) > 0
        box = bounding_box(truth)
        chosen = [Region(plan.objects[0], 1.0, box, mask, photo.shape)] if mask.any() else []
    return model.localize(photo, plan, chosen, chosen)


def _best_union(regions: list[Region], truth: np.ndarray) -> list[Region]:
    """Greedily, the regions whose union overlaps the truth most."""
    if not regions:
        return []
    truth = resize_mask(truth, regions[0].coarse_mask.shape)
    chosen: list[Region] = []
    union, best = np.zeros_like(truth), 0.0
    while True:
        trials = [union | region.coarse_mask for region in regions]
        overlaps = [np.count_nonzero(t & truth) / np.count_nonzero(t | truth) for t in trials]
        index = int(np.argmax(overlaps))
        if overlaps[index] <= best:
            return chosen
        union, best = trials[index], overlaps[index]
        chosen.append(replace(regions[index], score=1.0))

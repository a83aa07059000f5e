"""Giving one stage after another its true input, to see where the errors come from."""

from dataclasses import replace

import numpy as np

from afford_lib.datasets import Sample
from afford_lib.images import bounding_box, fit, load_photo, resize_map, resize_mask
from afford_lib.pipeline import WorldAfford
from afford_lib.prediction import Prediction
from afford_lib.reasoning import vocabulary
from afford_lib.records import Plan, Region, SubAction


def true_plan(sample: Sample, model: WorldAfford) -> Plan:
    """The labelled objects. A sample that labels none keeps the reasoner's plan."""
    if not sample.objects:
        return model.plan(sample.instruction)
    steps = []
    for name in sample.objects:
        entry = vocabulary.find_head(name)
        usual = entry.uses[0] if entry and not sample.action else vocabulary.Use("use", None)
        steps.append(SubAction(sample.action or usual.action, name, sample.part or usual.part))
    return Plan(tuple(steps))


def predict_given(model: WorldAfford, sample: Sample, given: str) -> Prediction:
    """`given` is "plan"; "selection", the best choice among the proposals too; or "mask"."""
    photo, plan = load_photo(sample.image), true_plan(sample, model)
    if given == "plan":
        return model.predict(photo, sample.instruction, plan=plan)
    truth = sample.truth() > 0.5
    chosen: list[Region] = []
    if given == "selection":
        chosen = _best_union(model.ground(photo, sample.instruction, plan), truth)
    elif truth.any() and plan.objects:
        mask = resize_map(truth, fit(photo.shape, 256)) > 0
        box = bounding_box(truth)
        chosen = [Region(plan.objects[0], 1.0, box, mask, photo.shape)] if mask.any() else []
    return model.localize(photo, sample.instruction, plan, chosen, chosen)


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

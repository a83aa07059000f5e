"""Judging the grounder alone, on photos whose objects are all outlined."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from tqdm import tqdm

from afford_lib.datasets.layouts import load_dataset
from afford_lib.datasets.outlines import Names, load_sources
from afford_lib.errors import InputError
from afford_lib.metrics import overlap
from afford_lib.pipeline import WorldAfford
from afford_lib.records import Plan, SubAction
from afford_lib.storage.checkpoints import Checkpoint
from afford_lib.storage.files import StrPath
from afford_lib.storage.images import Photo, load_photo, resize_mask

_SURFACES = ("wall", "floor", "ceiling", "sky")  # not objects, so they cannot be counted
_LEAST_AREA = 0.01  # of the photo
_CLEAR_GAP, _CLEAR_RATIO = 0.1, 1.5  # between the instance that is meant and the next


def score_objects(model: WorldAfford, rooms: StrPath) -> pd.DataFrame:
    """A row for each class of each photo: its objects above 1% of the photo, matched at IoU 0.5."""
    checkpoint = getattr(model.grounder, "checkpoint", None)
    seen, rows = checkpoint.info.objects if isinstance(checkpoint, Checkpoint) else (), []
    for name, photo, names, masks in _classes(rooms):
        if not (true := [mask for mask in masks if mask.mean() > _LEAST_AREA]):
            continue
        plan = model.plan_for(photo, names[0], Plan((SubAction("use", names[0]),)))
        chosen = [r.mask for r in model.rules.select(model.ground(photo, plan), plan, photo)]
        found = [mask for mask in chosen if mask.mean() > _LEAST_AREA]
        # Over 0.5, no mask can match two others that do not overlap.
        matched = sum(any(_iou(mask, other) > 0.5 for other in found) for mask in true)
        rows.append(
            {"sample": f"{name} {names[0]}", "photo": name, "object": names[0]}
            | {"in_training": names[0] in seen, "true": len(true), "predicted": len(found)}
            | {"matched": matched, "iou": _iou(np.any(chosen, axis=0), np.any(masks, axis=0))}
        )
    return pd.DataFrame(rows)


def object_table(scores: pd.DataFrame) -> pd.DataFrame:
    """F1 and mean IoU, of all classes and by whether training asked for their names."""
    is_known = scores["in_training"]
    groups = {"all": scores, "names trained on": scores[is_known], "other names": scores[~is_known]}
    return pd.DataFrame.from_dict(
        {
            title: {
                "objects": rows["true"].sum(),
                "F1": 2
                * rows["matched"].sum()
                / max(rows["true"].sum() + rows["predicted"].sum(), 1),
                "IoU": rows["iou"].mean(),
            }
            for title, rows in groups.items()
        },
        orient="index",
    )


def score_instances(model: WorldAfford, rooms: StrPath) -> pd.DataFrame:
    """Ask for the left, right, largest and smallest of 2 to 4 objects, where that is clear."""
    rows = []
    for name, photo, names, masks in _classes(rooms):
        areas = np.array([mask.mean() for mask in masks])
        if not 2 <= len(masks) <= 4 or areas.min() < _LEAST_AREA / 2:
            continue
        x = np.array([mask.nonzero()[1].mean() / mask.shape[1] for mask in masks]) / _CLEAR_GAP
        size = np.log(areas) / np.log(_CLEAR_RATIO)
        for word, cost in {
            "leftmost": x,
            "rightmost": -x,
            "largest": -size,
            "smallest": size,
        }.items():
            if np.diff(np.sort(cost))[0] >= 1:
                text = f"Show me the {word} {names[0]}"
                regions = model.predict(photo, text).regions
                shares = [mask[regions[0].mask].sum() for mask in masks] if regions else [0]
                is_right = (
                    len(regions) == 1 and max(shares) > 0 and np.argmax(shares) == cost.argmin()
                )
                rows.append({"photo": name, "instruction": text, "word": word, "right": is_right})
    return pd.DataFrame(rows)


def score_regions(model: WorldAfford, dataset: StrPath) -> pd.DataFrame:
    """Each proposed region's score, and whether it lies mostly on a true object of its name.

    A sample on which nothing serves is asked for the reasoner's first choice.
    """
    rows = []
    for sample in tqdm(load_dataset(dataset), mininterval=1):
        if names := sample.objects or model.plan(sample.instruction).objects[:1]:
            photo, truth = load_photo(sample.image), sample.truth() > 0.5
            plan = model.plan_for(photo, "find", Plan(tuple(SubAction("use", n) for n in names)))
            for region in model.ground(photo, plan):
                is_right = (
                    resize_mask(truth, region.coarse_mask.shape)[region.coarse_mask].mean() > 0.5
                )
                rows.append({"photo": sample.image.name, "score": region.score, "right": is_right})
    return pd.DataFrame(rows)


def _classes(rooms: StrPath) -> Iterator[tuple[str, Photo, Names, list[np.ndarray]]]:
    for source in tqdm(load_sources(rooms), mininterval=1):
        if not (room := source.read()).is_complete:
            raise InputError(f"{rooms} has no instances/ and classes/.")
        photo = load_photo(room.pixels)
        for names in (names for names in dict.fromkeys(room.names) if names[0] not in _SURFACES):
            numbers = (number for number, own in enumerate(room.names, start=1) if own == names)
            yield source.photo.name, photo, names, [room.objects == number for number in numbers]


def _iou(one: np.ndarray, other: np.ndarray) -> float:
    return overlap(one, other)["iou"]

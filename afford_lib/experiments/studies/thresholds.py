"""Selection over many settings, from regions that are proposed once."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd
from tqdm import tqdm

from afford_lib import metrics
from afford_lib.datasets.samples import Dataset, sample_key
from afford_lib.pipeline import WorldAfford
from afford_lib.records import Region, union
from afford_lib.storage.images import load_photo, resize_mask

_KNOBS = ("alpha", "threshold", "masks_without_objects")


def selection_scores(model: WorldAfford, dataset: Dataset, **grid: Sequence[float]) -> pd.DataFrame:
    """A row for each sample and each combination of alpha, threshold and masks_without_objects."""
    if unknown := set(grid) - set(_KNOBS):
        raise TypeError(f"Only {', '.join(_KNOBS)} can vary here, not {sorted(unknown)}.")
    dataset.check()
    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    variants = [model.with_settings(model.settings.replace(**point)) for point in points]
    rows = []
    for sample, photo_id in zip(
        tqdm(dataset, dataset.name, mininterval=1), dataset.photo_ids, strict=True
    ):
        photo, truth = load_photo(sample.image), sample.truth() > 0.5
        plan = model.plan_for(photo, sample.instruction)
        grounding = {variant.settings.alpha: variant for variant in variants}
        rankings = {alpha: variant.ground(photo, plan) for alpha, variant in grounding.items()}
        scored: dict[frozenset, dict[str, float]] = {}  # many settings choose the same masks
        labels = {"sample": sample_key(sample), "photo": photo_id}
        for point, variant in zip(points, variants, strict=True):
            chosen = variant.rules.select(rankings[variant.settings.alpha], plan, photo)
            key = frozenset(region.coarse_mask.tobytes() for region in chosen)
            if key not in scored:
                scored[key] = _score(chosen, truth)
            rows.append(labels | point | scored[key])
    return pd.DataFrame(rows)


def best_selection(scores: pd.DataFrame) -> dict[str, float]:
    """The combination with the highest mean foreground IoU."""
    knobs = [name for name in _KNOBS if name in scores]
    means = scores.groupby(knobs, as_index=False)["iou"].mean()
    return {name: means.at[means["iou"].idxmax(), name].item() for name in knobs}


def _score(chosen: list[Region], truth: np.ndarray) -> dict[str, float]:
    if not truth.any():
        return {"absent_accuracy": float(not chosen)}
    foreground = resize_mask(union(chosen), truth.shape) if chosen else np.zeros_like(truth)
    return metrics.overlap(foreground, truth) | {"false_not_found": float(not chosen)}

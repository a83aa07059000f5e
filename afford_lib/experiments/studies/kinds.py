"""How the text-conditioned head does on kinds of object that it never saw."""

from collections import Counter
from typing import Any

import pandas as pd

from afford_lib.datasets.samples import Dataset, Sample
from afford_lib.errors import InputError
from afford_lib.evaluation.evaluate import evaluate
from afford_lib.pipeline import WorldAfford
from afford_lib.reasoning import vocabulary
from afford_lib.storage.files import StrPath


def cross_validate_kinds(
    model: WorldAfford,
    dataset: Dataset,
    *,
    folds: int = 3,
    scored: Dataset | None = None,
    results: StrPath = "results",
    **recipe: Any,
) -> pd.DataFrame:
    """Score each sample, end to end, with a head that saw neither its kind nor its photo.

    `scored` limits the scoring, which is the slow part, to some of the samples.
    """
    from afford_lib.training.train import train

    kinds = [_kind(sample) for sample in dataset]
    fold_of, sizes = {}, [0] * folds
    for kind, count in sorted(Counter(kinds).items(), key=lambda pair: (-pair[1], pair[0])):
        fold_of[kind] = sizes.index(min(sizes))
        sizes[fold_of[kind]] += count
    if folds < 2 or not all(sizes):
        raise InputError(f"{dataset.name} has too few kinds of object for {folds} folds.")
    tables, wanted = [], set(scored or dataset)
    for fold in range(folds):
        is_held = [fold_of[kind] == fold for kind in kinds]
        photos = {photo for photo, held in zip(dataset.photo_ids, is_held, strict=True) if held}
        rest = dataset.where(photo not in photos for photo in dataset.photo_ids)
        held = dataset.where(flag and s in wanted for flag, s in zip(is_held, dataset, strict=True))
        if len(held):
            run = train(rest, "head", validation_share=0, results=results, **recipe)
            tables.append(evaluate(model.with_settings(localizer=run), held).assign(fold=fold))
    table = pd.concat(tables, ignore_index=True)
    table.attrs = {
        "dataset": {
            "dataset": dataset.name,
            "fingerprint": dataset.fingerprint,
            "given": "instruction",
        },
        "settings": model.settings.model_dump() | {"folds": folds} | recipe,
        "models": {
            name: value for name, value in model.identities().items() if name != "localizer"
        },
    }
    return table


def _kind(sample: Sample) -> str:
    """Look-alikes share a kind, and so do "pot" and "pot lid", so that they share a fold."""
    if not sample.objects:
        raise InputError(f"{sample.origin} names no object.")
    name = sample.objects[0]
    owner = name.rpartition(" ")[0]
    is_part = vocabulary.find(owner) and not vocabulary.find(name)
    return min(vocabulary.kinds(owner if is_part else name), default=name)

"""How the localizer's head does on kinds of object that it never saw."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import pandas as pd

from afford_lib.datasets.samples import Dataset
from afford_lib.errors import InputError
from afford_lib.reasoning import vocabulary
from afford_lib.storage.files import StrPath


def cross_validate_kinds(
    dataset: Dataset,
    *,
    also: Sequence[StrPath] = (),
    folds: int = 3,
    results: StrPath = "results",
    **recipe: Any,
) -> pd.DataFrame:
    """Score each sample, end to end, with a head that saw neither its kind nor its photo.

    Every head also trains on the datasets in `also`, less the kinds that it is scored on.
    """
    from afford_lib.training.train import train

    if unnamed := [sample for sample in dataset if not sample.objects]:
        raise InputError(f"{unnamed[0].origin} names no object.")
    kinds = {name: _kind(name) for sample in dataset for name in sample.objects}
    fold_of, sizes = {}, [0] * folds
    for kind, count in Counter(kinds[sample.objects[0]] for sample in dataset).most_common():
        fold_of[kind] = sizes.index(min(sizes))
        sizes[fold_of[kind]] += count
    if folds < 2 or not all(sizes):
        raise InputError(f"{dataset.name} has too few kinds of object for {folds} folds.")
    tables = []
    for fold in range(folds):
        held = sorted(name for name, kind in kinds.items() if fold_of.get(kind) == fold)
        changes: dict[str, Any] = recipe | {"validation_share": 0, "held_kinds": held}
        run = train([*also, dataset], "head", results=results, **changes)
        tables.append(run.scores.assign(fold=fold))
    table = pd.concat(tables, ignore_index=True)
    described = {
        "dataset": dataset.name,
        "fingerprint": dataset.fingerprint,
        "given": "instruction",
    }
    table.attrs = {"dataset": described, "settings": {"folds": folds} | recipe}
    return table


def _kind(name: str) -> str:
    """A wine bottle is of the bottle's kind, and a pot lid of the pot's."""
    owner = name.rpartition(" ")[0]
    if vocabulary.find(owner) and not vocabulary.find(name):
        name = owner
    entry = vocabulary.find(name.split()[-1]) or vocabulary.find_head(name)
    return entry.name if entry else name

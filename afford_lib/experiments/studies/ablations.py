"""Variants of a method on the same samples. The paper's own tables are quoted apart."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from afford_lib.datasets.layouts import load_dataset
from afford_lib.datasets.samples import Dataset, Sample
from afford_lib.errors import InputError
from afford_lib.evaluation.evaluate import Given, evaluate
from afford_lib.evaluation.methods import Method
from afford_lib.evaluation.statistics import DEFAULT_MEASURES, results_table
from afford_lib.pipeline import WorldAfford
from afford_lib.reasoning import vocabulary
from afford_lib.storage.files import StrPath

Variants = Mapping[str, Method | Mapping[str, Any]]


def ablate(
    variants: Variants,
    dataset: Dataset | StrPath,
    *,
    against: str | None = None,
    measures: Sequence[str] = DEFAULT_MEASURES,
    given: Given | None = None,
) -> pd.DataFrame:
    """Each variant's means, and its paired differences (Δ) from `against`, by default the first.

    A variant is whatever `evaluate` takes, or a dict of changes to the first model's settings.
    """
    if not isinstance(variants, Mapping) or len(variants) < 2:
        raise InputError("ablate takes a dict of two or more variants by name, then a dataset.")
    if (against := against or next(iter(variants))) not in variants:
        raise InputError(f"against={against!r} is none of {', '.join(variants)}.")
    scores = score_variants(variants, dataset, given)
    paired = results_table(scores, measures, against)[list(measures)].add_prefix("Δ ")
    return results_table(scores, measures).join(paired).fillna("")


def score_variants(
    variants: Variants, dataset: Dataset | StrPath, given: Given | None = None
) -> dict[str, pd.DataFrame]:
    dataset = dataset if isinstance(dataset, Dataset) else load_dataset(dataset)
    base = next((v for v in variants.values() if isinstance(v, WorldAfford)), None)
    if base is None and any(isinstance(variant, Mapping) for variant in variants.values()):
        base = WorldAfford()
    methods: dict[str, Any] = {
        name: base.with_settings(**variant) if base and isinstance(variant, Mapping) else variant
        for name, variant in variants.items()
    }
    return {name: evaluate(method, dataset, given=given) for name, method in methods.items()}


def covered_by(actions: Sequence[str], dataset: Dataset) -> list[bool]:
    """Whether each sample's labelled use is among `actions`. If none is labelled, all count."""
    known = {action.replace("_", " ") for action in actions}
    uses = [_actions_of(sample) for sample in dataset]
    return [bool(known & own) or not any(uses) for own in uses]


def _actions_of(sample: Sample) -> set[str]:
    found = {sample.action.replace("_", " ")} if sample.action else set()
    for entry in filter(None, map(vocabulary.find_head, sample.objects)):
        on_part = [use for use in entry.uses if use.part and use.part in (sample.part or "")]
        found |= {use.action for use in (on_part if sample.part else entry.uses[:1])}
    return found


def quoted_tables() -> pd.DataFrame:
    """The figures that the WorldAfford paper prints. None of them was measured here."""
    return pd.read_csv(Path(__file__).with_name("quoted.csv"), index_col=[0, 1])

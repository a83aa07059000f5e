"""Variants of a method on the same samples, and the variants of the paper's Tables 4 and 5."""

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
from afford_lib.localization.trained import OnHead
from afford_lib.pipeline import WorldAfford
from afford_lib.reasoning import vocabulary
from afford_lib.stages import Localizer
from afford_lib.storage.files import StrPath

TABLE_4 = ("none", "WCB", "LMA", "LMA + WCB", "WCB + LMO", "LMA + LMO", "LMA + WCB + LMO")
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


def paper_variants(
    paper: WorldAfford, without_wcb: StrPath | Localizer | None = None
) -> dict[str, WorldAfford]:
    """Table 4's seven rows, and Table 5's "entire image".

    LMA off averages all actions' maps. LMO off keeps the `masks_without_objects` masks most
    similar to the raw instruction. WCB off is `without_wcb`: a run trained at β = 1, or a
    callable. Without one, those rows are left out.
    """
    plain = None
    if callable(without_wcb):
        plain = paper.with_stages(localizer=without_wcb)
    elif without_wcb is not None:
        plain = paper.with_settings(localizer=without_wcb)
        betas = [m.localizer.info.beta for m in (paper, plain) if isinstance(m.localizer, OnHead)]
        if not betas or betas[0] == 1 or betas[1] != 1:
            raise InputError("WCB off needs one trained localizer below β = 1, and one at β = 1.")
    rows = {
        row: model.with_settings(use_actions="LMA" in row, use_objects="LMO" in row)
        for row in TABLE_4
        if (model := paper if "WCB" in row else plain)
    }
    whole = paper.with_stages(grounder=None).with_settings(localizer_input="entire")
    return rows | {"entire image": whole}


def covered_by(actions: Sequence[str], dataset: Dataset) -> list[bool]:
    """Whether each sample's labelled use is among a checkpoint's `actions`."""
    known = {action.replace("_", " ") for action in actions}
    return [bool(known & _actions_of(sample)) for sample in dataset]


def _actions_of(sample: Sample) -> set[str]:
    found = {sample.action.replace("_", " ")} if sample.action else set()
    for entry in filter(None, map(vocabulary.find_head, sample.objects)):
        on_part = [use for use in entry.uses if use.part and use.part in (sample.part or "")]
        found |= {use.action for use in (on_part if sample.part else entry.uses[:1])}
    return found


def quoted_tables() -> pd.DataFrame:
    """The figures that the WorldAfford paper prints. None of them was measured here."""
    return pd.read_csv(Path(__file__).with_name("quoted.csv"), index_col=[0, 1])

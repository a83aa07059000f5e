"""The paper's Tables 4 and 5, and its published figures."""

from collections.abc import Sequence
from importlib import resources

import pandas as pd

from afford_lib.datasets import Dataset, Sample
from afford_lib.errors import InputError
from afford_lib.evaluation import evaluate
from afford_lib.files import StrPath
from afford_lib.pipeline import WorldAfford
from afford_lib.reasoning import vocabulary

TABLE_4 = ("none", "WCB", "LMA", "LMA + WCB", "WCB + LMO", "LMA + LMO", "LMA + WCB + LMO")


def ablate(paper: WorldAfford, without_wcb: StrPath, dataset: Dataset) -> dict[str, pd.DataFrame]:
    """Scores of Table 4's seven rows, and of Table 5's "entire image".

    LMA off averages all actions' maps. WCB off is `without_wcb`, a localizer trained at β = 1.
    LMO off keeps the `masks_without_objects` masks most similar to the raw instruction.
    """
    plain = paper.with_settings(localizer=without_wcb)
    if plain.localizer.info.beta != 1 or paper.localizer.info.beta == 1:
        raise InputError("The ablation needs one localizer trained below β = 1, and one at β = 1.")
    models = {
        row: (paper if "WCB" in row else plain).with_settings(
            use_actions="LMA" in row, use_objects="LMO" in row
        )
        for row in TABLE_4
    }
    models["entire image"] = paper.with_settings(localizer_input="entire")
    return {row: evaluate(model, dataset, progress=False) for row, model in models.items()}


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
    with (resources.files("afford_lib.studies") / "quoted.csv").open(encoding="utf-8") as file:
        return pd.read_csv(file, index_col=[0, 1])

"""Which stage loses how much."""

import pandas as pd

from afford_lib.datasets.samples import Dataset
from afford_lib.evaluation.evaluate import Given, evaluate
from afford_lib.pipeline import WorldAfford

_STEPS: dict[str, Given] = {
    "end to end": "instruction",
    "true objects (no reasoner errors)": "plan",
    "and the best proposals (no selection errors)": "selection",
    "and true masks (no proposal errors)": "mask",
}


def errors_by_stage(model: WorldAfford, dataset: Dataset) -> dict[str, pd.DataFrame]:
    """Scores as each stage in turn gets its true input. What the last lacks is the localizer's."""
    return {name: evaluate(model, dataset, given=given) for name, given in _STEPS.items()}

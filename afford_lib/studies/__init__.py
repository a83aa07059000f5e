"""The computations behind the notebooks' tables."""

from afford_lib.studies.ablations import ablate, covered_by, quoted_tables
from afford_lib.studies.errors_by_stage import errors_by_stage
from afford_lib.studies.kinds import cross_validate_kinds
from afford_lib.studies.localizers import attention_density, prototypes, saliency
from afford_lib.studies.prompts import compare_prompting, reasoning_trace, score_plans
from afford_lib.studies.thresholds import best_selection, selection_scores

__all__ = [
    "ablate",
    "attention_density",
    "best_selection",
    "compare_prompting",
    "covered_by",
    "cross_validate_kinds",
    "errors_by_stage",
    "prototypes",
    "quoted_tables",
    "reasoning_trace",
    "saliency",
    "score_plans",
    "selection_scores",
]

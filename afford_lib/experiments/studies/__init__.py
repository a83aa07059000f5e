"""The computations behind the notebooks' tables."""

from afford_lib.experiments.studies.ablations import (
    ablate,
    covered_by,
    quoted_tables,
    score_variants,
)
from afford_lib.experiments.studies.checks import check_plans
from afford_lib.experiments.studies.errors_by_stage import errors_by_stage
from afford_lib.experiments.studies.kinds import cross_validate_kinds
from afford_lib.experiments.studies.localizers import (
    attention_density,
    class_attention,
    prototypes,
    untrained,
)
from afford_lib.experiments.studies.objects import (
    object_table,
    score_instances,
    score_objects,
    score_regions,
)
from afford_lib.experiments.studies.prompts import reasoning_trace
from afford_lib.experiments.studies.saving import save_study
from afford_lib.experiments.studies.thresholds import best_selection, selection_scores

__all__ = [
    "ablate",
    "attention_density",
    "best_selection",
    "check_plans",
    "class_attention",
    "covered_by",
    "cross_validate_kinds",
    "errors_by_stage",
    "object_table",
    "prototypes",
    "quoted_tables",
    "reasoning_trace",
    "save_study",
    "score_instances",
    "score_objects",
    "score_regions",
    "score_variants",
    "selection_scores",
    "untrained",
]

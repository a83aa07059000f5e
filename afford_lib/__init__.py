"""From a photo and a plain instruction to the parts of the objects to use."""

import importlib
import os
from typing import Any

# Before PyTorch allocates anything: without huge pages, Linux spends much of a CPU run on faults.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

_HOMES = {
    "annotator": ["annotate"],
    "datasets": ["Dataset", "Sample", "load_dataset"],
    "datasets.download": ["download_agd20k", "download_instructpart"],
    "datasets.llmaff": ["convert_llmaff"],
    "errors": ["AffordError", "InputError", "LLMError", "ModelError"],
    "evaluation": ["evaluate", "save_run"],
    "evaluation.scoring": ["centre_prior", "uniform"],
    "evaluation.statistics": ["compare", "results_table", "summarize"],
    "explorer": ["explore"],
    "files": ["enter_project"],
    "images": ["list_photos"],
    "pipeline": ["WorldAfford"],
    "prediction": ["Prediction"],
    "records": ["Plan", "Region", "SubAction"],
    "report": ["export_html"],
    "runs": ["Run", "load_runs"],
    "settings": ["Settings"],
    "sweeps": ["sweep"],
    "tables": ["export_table"],
    "training": ["train"],
}
_MODULES = ["metrics", "plots", "studies"]
__all__ = [*_MODULES, *(name for names in _HOMES.values() for name in names)]


def __getattr__(name: str) -> Any:
    """Import on first use, so that neither Lightning nor the widgets load until they are wanted."""
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

"""What a study leaves behind: one per-sample file and one table."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from afford_lib.storage.files import StrPath
from afford_lib.storage.runs import environment
from afford_lib.storage.tables import export_table, write_csv


def save_study(folder: StrPath, scores: Mapping[str, pd.DataFrame], table: pd.DataFrame) -> Path:
    """Write scores.csv, with a `method` column, and `table` with the models and the hardware."""
    folder = Path(folder).expanduser()
    rows = pd.concat([one.assign(method=name) for name, one in scores.items()])
    write_csv(folder / "scores.csv", rows[["method", *rows.columns.drop("method")]].round(4))
    models = {f"{k} {v}" for one in scores.values() for k, v in one.attrs.get("models", {}).items()}
    hardware = (f"{name} {value}" for name, value in environment()["hardware"].items() if value)
    export_table(table, folder / "table", note="; ".join([*sorted(models), *hardware]))
    return folder

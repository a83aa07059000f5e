"""Run folders under results/: written once, and counted only when finished."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import pandas as pd
import torch

from afford_lib import cache
from afford_lib.checkpoints import RUN_FILE, WEIGHTS_FILE
from afford_lib.errors import InputError
from afford_lib.files import StrPath, read_versioned, slug, write_json
from afford_lib.privacy import redact
from afford_lib.tables import read_csv, write_csv

FORMAT_VERSION = 1
SWEEP_FILE = "sweep.json"
_STARTED_FILE = "started.json"
_LIBRARIES = "afford_lib torch lightning numpy pillow transformers open_clip_torch segment-anything"


@dataclass(frozen=True)
class Run:
    """A finished run. It can stand wherever a path can, as in `Settings.paper(localizer=run)`."""

    folder: Path

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"Run({redact(self.folder)!r})"

    @cached_property
    def record(self) -> dict[str, Any]:
        return read_versioned(self.folder / RUN_FILE, FORMAT_VERSION)

    @property
    def scores(self) -> pd.DataFrame:
        """One row a sample. For a training run, those of the validation data."""
        return self.table("scores")

    def table(self, name: str) -> pd.DataFrame:
        """Any of the run's CSV files, such as "curves"; empty if it has none."""
        path = self.folder / f"{name}.csv"
        return read_csv(path) if path.is_file() else pd.DataFrame()


def is_finished(folder: Path) -> bool:
    return (folder / RUN_FILE).is_file()


def folder_for(results: StrPath, name: str, identity: dict[str, Any]) -> Path:
    """The same work always gets the same folder."""
    key = cache.digest(redact(identity))[:8]
    return usable_folder(Path(results).expanduser() / f"{slug(name)}-{key}")


def usable_folder(first: Path) -> Path:
    """`first`, or a numbered sibling if it is a training run that came without its weights."""
    folder, copy = first, 1
    while (
        is_finished(folder)
        and Run(folder).record["kind"] == "training"
        and not (folder / WEIGHTS_FILE).is_file()
    ):
        copy += 1
        folder = first.with_name(f"{first.name}-{copy}")
    return folder


@contextmanager
def claim(folder: Path, identity: dict[str, Any]) -> Iterator[None]:
    """Hold `folder` for this work, refusing one that other work has begun or finished."""
    folder.mkdir(parents=True, exist_ok=True)
    key = cache.digest(redact(identity))
    with filelock.FileLock(folder / ".lock"):
        for name in (RUN_FILE, _STARTED_FILE):
            if (folder / name).is_file() and read_versioned(folder / name, FORMAT_VERSION)[
                "key"
            ] != key:
                raise InputError(f"{folder} holds a run with other settings or data; use another.")
        if not is_finished(folder):
            write_json(folder / _STARTED_FILE, {"format_version": FORMAT_VERSION, "key": key})
        yield


def finish(folder: Path, identity: dict[str, Any], tables: dict[str, pd.DataFrame]) -> Run:
    """Write the tables and then the record, inside `claim`. A finished run is left as it is."""
    if not is_finished(folder):
        for name, table in tables.items():
            write_csv(folder / f"{name}.csv", table)
        record = {
            "format_version": FORMAT_VERSION,
            "key": cache.digest(redact(identity)),
            **identity,
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
            **environment(),
        }
        write_json(folder / RUN_FILE, redact(record))
    (folder / _STARTED_FILE).unlink(missing_ok=True)
    return Run(folder)


def environment() -> dict[str, Any]:
    versions = {name: metadata.version(name) for name in _LIBRARIES.split()}
    hardware = {
        "machine": platform.machine(),
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
    }
    return {"versions": {"python": platform.python_version(), **versions}, "hardware": hardware}


def load_runs(results: StrPath = "results") -> pd.DataFrame:
    """One row for each finished run below `results`: its settings, and its mean scores."""
    rows = []
    for path in sorted(Path(results).expanduser().rglob(RUN_FILE)):
        run = Run(path.parent)
        record = run.record
        row = {"run": run, "name": path.parent.name, "kind": record["kind"]}
        if (path.parent / SWEEP_FILE).is_file():
            row |= read_versioned(path.parent / SWEEP_FILE, FORMAT_VERSION)["parameters"]
        row |= record.get("settings", {}) | record.get("dataset", {})
        row |= {"seed": record.get("seed", row.get("seed")), "finished": record["finished"]}
        rows.append(row | run.scores.select_dtypes("number").mean().to_dict())
    return pd.DataFrame(rows) if rows else pd.DataFrame(columns=["run", "name", "kind"])

"""Run folders under results/: written once, and counted only when finished."""

import itertools
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import pandas as pd
import torch

from afford_lib.errors import InputError
from afford_lib.storage.checkpoints import RUN_FILE, WEIGHTS_FILE
from afford_lib.storage.files import StrPath, digest, read_versioned, slug, write_json
from afford_lib.storage.privacy import redact
from afford_lib.storage.provenance import differences
from afford_lib.storage.tables import read_csv, write_csv

FORMAT_VERSION = 1
SWEEP_FILE = "sweep.json"
PENDING_FILE = "pending.json"  # becomes SWEEP_FILE when the notebook has run to its end
FAILED_FILE = "failed.ipynb"
_STARTED_FILE = "started.json"
_LIBRARIES = "afford_lib torch lightning numpy pillow transformers open_clip_torch segment-anything"


@dataclass(frozen=True)
class Run:
    """A finished run. It can stand wherever a path can, as in `Settings.paper(localizer=run)`."""

    folder: Path

    def __post_init__(self) -> None:
        object.__setattr__(self, "folder", Path(self.folder).expanduser())

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"Run({redact(self.folder)!r})"

    @cached_property
    def record(self) -> dict[str, Any]:
        _check_run(self.folder)
        return read_versioned(self.folder / RUN_FILE, FORMAT_VERSION)

    @property
    def scores(self) -> pd.DataFrame:
        """One row a sample. For a training run, those of the validation data."""
        scores = self.table("scores")
        return scores.assign(problem=self.problem) if self.problem else scores

    @cached_property
    def problem(self) -> str | None:
        """Why its weights should not be trusted, if it is a training that went wrong."""
        if "problem" in self.record or self.record["kind"] != "training":
            return self.record.get("problem")
        return _problem(self.table("curves"), self.table("scores"))  # 0.1.0 did not record it

    def table(self, name: str) -> pd.DataFrame:
        """Any of the run's CSV files, such as "curves"; empty if it has none."""
        _check_run(self.folder)
        path = self.folder / f"{name}.csv"
        return read_csv(path) if path.is_file() else pd.DataFrame()


def _problem(curves: pd.DataFrame, scores: pd.DataFrame) -> str | None:
    losses, found = list(curves.get("loss", ())), []
    if losses and losses[-1] > max(losses[0], 1.25 * min(losses)):
        found.append("the training diverged")
    if "nss" in scores and scores["nss"].mean() < 0:
        found.append("the validation maps are anti-correlated")
    return "; ".join(found) or None


def problems_in(*tables: pd.DataFrame) -> str:
    """What the tables' `problem` columns say, once each."""
    said = (text for table in tables if "problem" in table for text in table["problem"].dropna())
    return "; ".join(dict.fromkeys(said))


def _check_run(folder: Path) -> None:
    if not is_finished(folder):
        raise InputError(f"There is no finished run at {folder}. If it was moved, use load_runs.")


def is_finished(folder: Path) -> bool:
    return (folder / RUN_FILE).is_file()


def folder_for(
    results: StrPath, name: str, identity: dict[str, Any], chosen: StrPath | None = None
) -> Path:
    """The `chosen` folder, or one below `results` that the same work always gets."""
    if chosen:
        return Path(chosen).expanduser()
    first = Path(results).expanduser() / f"{slug(name)}-{digest(redact(identity))[:8]}"
    return next(folder for folder in siblings(first) if not lacks_weights(folder))


def siblings(first: Path) -> Iterator[Path]:
    yield first
    yield from (first.with_name(f"{first.name}-{number}") for number in itertools.count(2))


def lacks_weights(folder: Path) -> bool:
    """Whether it is a training run that was shared without them."""
    is_training = is_finished(folder) and Run(folder).record["kind"] == "training"
    return is_training and not (folder / WEIGHTS_FILE).is_file()


def forget_scores(folder: Path) -> None:
    """Clear what a failed sweep point saved, unless it is a training, which is dear."""
    if is_finished(folder) and Run(folder).record["kind"] != "training":
        (folder / RUN_FILE).unlink()


def earlier_attempts(
    identity: dict[str, Any], results: Path, folder: Path
) -> Iterator[tuple[Path, str]]:
    """Other folders that began the same call, oldest first, each with what has changed since."""
    wanted = redact(identity)
    found = {*results.rglob("*.json"), *folder.parent.glob("*/*.json")}
    records = (p for p in found if p.name in (RUN_FILE, _STARTED_FILE) and p.parent != folder)
    for path in sorted(records, key=lambda path: path.stat().st_mtime):
        with suppress(InputError, KeyError):  # another run's damage need not stop this one
            record = read_versioned(path, FORMAT_VERSION)
            record["settings"] = {name: record["settings"][name] for name in wanted["settings"]}
            is_same_data = record["dataset"]["dataset"] == wanted["dataset"]["dataset"]
            if is_same_data and digest(record["settings"]) == digest(wanted["settings"]):
                yield path.parent, differences(record, wanted)


@contextmanager
def claim(folder: Path, identity: dict[str, Any]) -> Iterator[None]:
    """Hold `folder` for this work, refusing one that other work has begun or finished."""
    folder.mkdir(parents=True, exist_ok=True)
    wanted = redact(identity)
    with filelock.FileLock(folder / ".lock"):
        for path in filter(Path.is_file, (folder / RUN_FILE, folder / _STARTED_FILE)):
            if (record := read_versioned(path, FORMAT_VERSION))["key"] != digest(wanted):
                changed = differences(record, wanted) or "kind"
                raise InputError(f"{folder} holds a run with other {changed}; use another folder.")
        if not is_finished(folder):
            started = {"format_version": FORMAT_VERSION, "key": digest(wanted), **wanted}
            write_json(folder / _STARTED_FILE, started)
        yield


def finish(folder: Path, identity: dict[str, Any], tables: dict[str, pd.DataFrame]) -> Run:
    """Write the tables and then the record, inside `claim`. A finished run is left as it is."""
    if not is_finished(folder):
        for name, table in tables.items():
            write_csv(folder / f"{name}.csv", table)
        record = {
            "format_version": FORMAT_VERSION,
            "key": digest(redact(identity)),
            **identity,
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
            **environment(),
        }
        if "curves" in tables:
            record["problem"] = _problem(tables["curves"], tables.get("scores", pd.DataFrame()))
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
        if any((path.parent / name).exists() for name in (PENDING_FILE, FAILED_FILE)):
            continue
        run = Run(path.parent)
        record = run.record
        own = {"run": run, "name": path.parent.name, "kind": record["kind"]}
        row = (
            own
            | {"seed": record.get("seed")}
            | record.get("settings", {})
            | record.get("dataset", {})
        )
        if (path.parent / SWEEP_FILE).is_file():  # what was swept is what tells the rows apart
            swept = read_versioned(path.parent / SWEEP_FILE, FORMAT_VERSION)["parameters"]
            row |= {
                f"swept {name}" if name in own else name: v
                for name, v in swept.items()
                if v is not None
            }
        row["finished"] = record["finished"]
        if problem := run.problem or problems_in(run.scores):
            row["problem"] = problem
        scores = run.scores.select_dtypes("number")
        row |= scores.mean().to_dict()
        if "union" in scores:
            row["ciou"] = (scores["ciou"] * scores["union"]).mean() / row.pop("union")
        rows.append(row | own)
    return pd.DataFrame(rows) if rows else pd.DataFrame(columns=["run", "name", "kind"])

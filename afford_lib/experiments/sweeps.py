"""Running a notebook over a grid of parameters, in local processes or on Slurm."""

import itertools
import math
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import joblib
import pandas as pd
from tqdm import tqdm

from afford_lib.errors import AffordError, InputError, tell, warn
from afford_lib.experiments.execution import as_parameters, execute
from afford_lib.experiments.notebook_inputs import REVISION, Inputs, code_behind
from afford_lib.experiments.notebooks import Notebook
from afford_lib.lifetime import stop_with
from afford_lib.storage import runs
from afford_lib.storage.files import StrPath, digest, project_root, read_versioned, slug, write_json
from afford_lib.storage.privacy import redact
from afford_lib.storage.provenance import differences

NOTEBOOK_FILE = "notebook.ipynb"
FOLDER_PARAMETER = "run_folder"
MAX_POINTS = 10_000
_COLUMNS = ("status", "error", "run")


@dataclass(frozen=True)
class _Point:
    notebook: Path
    parameters: dict[str, Any]
    facts: dict[str, Any]  # all else that determines its results
    folder: Path
    inputs: Inputs
    takes_folder: bool
    reason: str  # what has changed, if it was run before

    @property
    def is_done(self) -> bool:
        return (self.folder / runs.SWEEP_FILE).is_file()


def sweep(
    notebook: StrPath,
    grid: Mapping[str, Any],
    *,
    results: StrPath = "results",
    jobs: int = 1,
    slurm: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Execute `notebook` for each combination in `grid`; a value that is no list is held fixed.

    Returns a row a combination, with its `status` ("finished", "skipped" or "failed"), `error`
    and `run`. `slurm` holds submitit's parameters, such as {"gpus_per_node": 1}.
    """
    if jobs < 1:
        raise InputError("jobs must be at least 1.")
    results = Path(results).expanduser()
    points = _points(Notebook.read(notebook), grid, results.absolute())
    waiting = [point for point in points if not point.is_done]
    for reason, count in Counter(point.reason for point in waiting if point.reason).items():
        tell(f"Running {count} of {len(points)} points again. Changed: {reason}.")
    outcomes = _on_slurm(waiting, dict(slurm)) if slurm is not None else _here(waiting, jobs)
    errors = dict(tqdm(outcomes, "sweep", len(points), initial=len(points) - len(waiting)))
    rows = []
    for point in points:
        error = errors.get(point.folder)
        status = "failed" if error else "finished" if point.folder in errors else "skipped"
        run = None if error else runs.Run(results / point.folder.parent.name / point.folder.name)
        rows.append(point.parameters | dict(zip(_COLUMNS, (status, error, run), strict=True)))
        if run and runs.is_finished(run.folder) and run.problem:
            rows[-1]["problem"] = run.problem
    if failed := [error for error in errors.values() if error]:
        warn(f"{len(failed)} of {len(points)} runs failed. The first: {failed[0]}")
    return pd.DataFrame(rows)


def _points(notebook: Notebook, grid: Mapping[str, Any], results: Path) -> list[_Point]:
    notebook.check_parameters(grid)
    if FOLDER_PARAMETER in grid:
        raise InputError(f"The sweep sets {FOLDER_PARAMETER} itself; pass results= to move it.")
    if taken := [name for name in _COLUMNS if name in grid]:
        raise InputError(f"The sweep's table has a column {taken[0]!r}; rename that parameter.")
    listed = {name: list(v) if isinstance(v, range) else v for name, v in grid.items()}
    axes = {name: v if isinstance(v, list) else [v] for name, v in as_parameters(listed).items()}
    if not 0 < math.prod(map(len, axes.values())) <= MAX_POINTS:
        raise InputError(f"A grid needs a value for each name, and at most {MAX_POINTS} points.")
    root, cells = project_root(), notebook.code
    inputs, code = Inputs(cells, root, results), code_behind(cells, root)
    points, takes = {}, FOLDER_PARAMETER in notebook.parameters
    for values in itertools.product(*axes.values()):
        parameters = dict(zip(axes, values, strict=True))
        in_force = notebook.defaults | parameters

        def facts(outputs: dict, in_force: dict = in_force) -> dict[str, Any]:
            return {
                "cells": notebook.code_digest,
                "code": code,
                "inputs": inputs.of(in_force, outputs),
            }

        name = digest(_as_floats(in_force))[:10]
        folder, reason = _folder(results / slug(notebook.path.stem) / name, facts)
        points[name] = _Point(notebook.path, parameters, facts({}), folder, inputs, takes, reason)
    return list(points.values())


def _as_floats(value: Any) -> Any:
    """So that beta=1 and beta=1.0 are one point."""
    if isinstance(value, dict):
        return {name: _as_floats(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_floats(item) for item in value]
    return float(value) if type(value) is int and abs(value) < 2**53 else value


def _folder(first: Path, facts: Callable[[dict], dict[str, Any]]) -> tuple[Path, str]:
    """The first of `first` and its numbered siblings that is new or still has its `facts`."""
    reason = ""
    for folder in runs.siblings(first):
        files = [folder / name for name in (runs.SWEEP_FILE, runs.PENDING_FILE)]
        if (file := next(filter(Path.is_file, files), None)) is None:
            break
        before = read_versioned(file, runs.FORMAT_VERSION)
        now = facts(before.get("outputs", {}))
        now["inputs"] = {  # a model that it did without may have been downloaded since
            name: content
            for name, content in now["inputs"].items()
            if name in before.get("inputs", ()) or not content.startswith(REVISION)
        }
        if not (reason := differences(before, now)):
            if not runs.lacks_weights(folder):
                return folder, ""
            reason = "its weights are missing"
    return folder, reason


def _run(point: _Point) -> tuple[Path, str | None]:
    """The point's folder, and its error if it failed."""
    folder, root, parameters = point.folder, point.inputs.root, dict(point.parameters)
    if point.takes_folder:
        inside = folder.relative_to(root) if folder.is_relative_to(root) else folder
        parameters[FOLDER_PARAMETER] = os.fspath(inside)
    record = {
        "format_version": runs.FORMAT_VERSION,
        "notebook": point.notebook.name,
        "parameters": redact(point.parameters),
        **point.facts,
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / ".sweep.lock"):
            if point.is_done:  # by another sweep, meanwhile
                return folder, None
            runs.forget_scores(folder)
            started = write_json(folder / runs.PENDING_FILE, record).stat().st_mtime
            try:
                execute(point.notebook, folder / runs.FAILED_FILE, parameters, root)
            finally:
                in_force = Notebook.read(point.notebook).defaults | point.parameters
                record |= point.inputs.after_run(in_force, started)
                write_json(folder / runs.PENDING_FILE, record)
            (folder / runs.FAILED_FILE).replace(folder / NOTEBOOK_FILE)
            runs.finish(folder, {"kind": "notebook", "settings": point.parameters}, {})
            (folder / runs.PENDING_FILE).replace(folder / runs.SWEEP_FILE)
    except (AffordError, OSError) as error:
        return folder, redact(str(error))
    return folder, None


def _here(points: list[_Point], jobs: int) -> Iterator[tuple[Path, str | None]]:
    # joblib shares the cores out between its processes, and their kernels inherit the share.
    pool = joblib.Parallel(jobs, return_as="generator_unordered", batch_size=1)
    yield from pool(joblib.delayed(_run_for)(os.getpid(), point) for point in points)


def _run_for(owner: int, point: _Point) -> tuple[Path, str | None]:
    stop_with(owner)
    return _run(point)


class _Requeued:
    """submitit submits again whatever `checkpoint` returns when a job times out."""

    def __call__(self, point: _Point) -> tuple[Path, str | None]:
        return _run(point)

    def checkpoint(self, point: _Point) -> Any:
        import submitit

        return submitit.helpers.DelayedSubmission(self, point)


def _on_slurm(points: list[_Point], options: dict[str, Any]) -> Iterator[tuple[Path, str | None]]:
    try:
        import submitit
    except ImportError as error:
        raise AffordError('Slurm sweeps need the extra: pip install ".[slurm]".') from error
    if not points:
        return
    try:  # naming the cluster stops submitit from quietly running on the login node
        executor = submitit.AutoExecutor(
            points[0].folder.parent / ".jobs", options.pop("cluster", "slurm")
        )
    except RuntimeError as error:
        raise AffordError(f"Slurm is not available here: {error}") from error
    executor.update_parameters(**{"timeout_min": 24 * 60} | options)
    folders = dict(zip(executor.map_array(_Requeued(), points), points, strict=True))
    for job in submitit.helpers.as_completed(list(folders), poll_frequency=2):
        error_in_job = job.exception()
        yield (folders[job].folder, redact(str(error_in_job))) if error_in_job else job.result()

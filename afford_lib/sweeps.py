"""Running a notebook over a grid of parameters, in local processes or on Slurm."""

import functools
import itertools
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import joblib
import pandas as pd
from tqdm import tqdm

from afford_lib import runs
from afford_lib.cache import digest
from afford_lib.errors import AffordError, InputError, warn
from afford_lib.execution import as_parameters, check_parameters, execute, read_notebook
from afford_lib.files import StrPath, data_folder, is_stray, project_root, slug, write_json
from afford_lib.privacy import redact

NOTEBOOK_FILE = "notebook.ipynb"
FAILED_FILE = "failed.ipynb"
FOLDER_PARAMETER = "run_folder"
MAX_POINTS = 10_000


@dataclass(frozen=True)
class _Point:
    notebook: Path
    parameters: dict[str, Any]
    folder: Path
    root: Path
    takes_folder: bool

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
    points = _points(Path(notebook).expanduser().absolute(), grid, Path(results).expanduser())
    if jobs < 1:
        raise InputError("jobs must be at least 1.")
    waiting = [point for point in points if not point.is_done]
    outcomes = _on_slurm(waiting, dict(slurm)) if slurm is not None else _here(waiting, jobs)
    errors = dict(tqdm(outcomes, "sweep", len(points), initial=len(points) - len(waiting)))
    rows = []
    for point in points:
        error = errors.get(point.folder)
        status = "failed" if error else "finished" if point.folder in errors else "skipped"
        run = (
            None
            if error
            else runs.Run(Path(results) / point.folder.parent.name / point.folder.name)
        )
        rows.append(point.parameters | {"status": status, "error": error, "run": run})
    if failed := [error for error in errors.values() if error]:
        warn(f"{len(failed)} of {len(points)} runs failed. The first: {failed[0]}")
    return pd.DataFrame(rows)


def _points(notebook: Path, grid: Mapping[str, Any], results: Path) -> list[_Point]:
    known = check_parameters(notebook, grid)
    if FOLDER_PARAMETER in grid:
        raise InputError(f"The sweep sets {FOLDER_PARAMETER} itself; pass results= to move it.")
    listed = {name: list(v) if isinstance(v, range) else v for name, v in grid.items()}
    axes = {name: v if isinstance(v, list) else [v] for name, v in as_parameters(listed).items()}
    if not 0 < math.prod(map(len, axes.values())) <= MAX_POINTS:
        raise InputError(f"A grid needs a value for each name, and at most {MAX_POINTS} points.")
    code = [cell.source for cell in read_notebook(notebook).cells if cell.cell_type == "code"]
    points, listing = {}, functools.cache(_listing)
    for values in itertools.product(*axes.values()):
        parameters = dict(zip(axes, values, strict=True))
        # The name leaves out what varies, so that widening a grid finds the earlier runs.
        data = [
            listing(v)
            for n, v in sorted(parameters.items())
            if "dataset" in n and isinstance(v, str)
        ]
        name = digest(code, redact(parameters), data)[:10]
        folder = runs.usable_folder(results.absolute() / slug(notebook.stem) / name)
        points[name] = _Point(
            notebook, parameters, folder, project_root(), FOLDER_PARAMETER in known
        )
    return list(points.values())


def _listing(dataset: str) -> str:
    """A hash of the dataset's file names and sizes, so that changed data is not skipped."""
    bases = (project_root(), data_folder(), project_root() / "data")
    for path in (base / Path(dataset).expanduser() for base in bases):
        if path.exists():
            folder = path if path.is_dir() else path.parent
            sizes = [
                (p.relative_to(folder), p.stat().st_size) for p in folder.rglob("*") if p.is_file()
            ]
            return digest(sorted((p.as_posix(), size) for p, size in sizes if not is_stray(p)))
    return ""


def _run(point: _Point) -> tuple[Path, str | None]:
    """The point's folder, and its error if it failed."""
    folder, parameters = point.folder, dict(point.parameters)
    if point.takes_folder:
        is_inside = folder.is_relative_to(point.root)
        parameters[FOLDER_PARAMETER] = os.fspath(
            folder.relative_to(point.root) if is_inside else folder
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / ".sweep.lock"):
            if point.is_done:  # by another sweep, meanwhile
                return folder, None
            execute(point.notebook, folder / FAILED_FILE, parameters, point.root)
            (folder / FAILED_FILE).replace(folder / NOTEBOOK_FILE)
            runs.finish(folder, {"kind": "notebook", "settings": point.parameters}, {})
            record = {"notebook": point.notebook.name, "parameters": point.parameters}
            write_json(
                folder / runs.SWEEP_FILE, redact({"format_version": runs.FORMAT_VERSION} | record)
            )
    except (AffordError, OSError) as error:
        return folder, redact(str(error))
    return folder, None


def _here(points: list[_Point], jobs: int) -> Iterator[tuple[Path, str | None]]:
    # joblib shares the cores out between its processes, and their kernels inherit the share.
    pool = joblib.Parallel(jobs, return_as="generator_unordered", batch_size=1)
    yield from pool(joblib.delayed(_run)(point) for point in points)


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
    folders = dict(zip(executor.map_array(_run, points), points, strict=True))
    for job in submitit.helpers.as_completed(list(folders), poll_frequency=2):
        error_in_job = job.exception()
        yield (folders[job].folder, redact(str(error_in_job))) if error_in_job else job.result()

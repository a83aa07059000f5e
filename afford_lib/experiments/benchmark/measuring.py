"""Timing and watching memory, in fresh processes."""

import multiprocessing
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

from afford_lib.datasets.layouts import find_data
from afford_lib.errors import InputError
from afford_lib.storage.files import file_digest
from afford_lib.storage.images import list_photos
from afford_lib.timing import stopwatch

Row = dict[str, Any]


def some_photos(data: str, count: int) -> list[Path]:
    distinct = list({file_digest(path): path for path in list_photos(find_data(data))}.values())
    if len(distinct) < count:
        raise InputError(f"{data} has {len(distinct)} different photos, not {count}.")
    return distinct[:count]


def in_process(work: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


@contextmanager
def measured(case: str) -> Iterator[Row]:
    row: Row = {"case": case, "seconds": 0.0, "peak GB": 0.0}
    done, process = threading.Event(), psutil.Process()

    def watch() -> None:
        while not done.is_set():
            row["peak GB"] = max(row["peak GB"], process.memory_info().rss / 1e9)
            done.wait(0.01)

    threading.Thread(target=watch, daemon=True).start()
    try:
        with stopwatch() as stages:
            yield row
    finally:
        done.set()
    row |= {"seconds": sum(stages.values()), **stages}


@contextmanager
def empty_cache() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["AFFORD_CACHE"] = folder  # this process ends with the measurement
        yield

"""Keeping the cache within its size, by dropping what was used least recently."""

import contextlib
import os
import uuid
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import psutil

from afford_lib.errors import InputError

KEPT = ("replies", "uploads")  # these cannot be computed again
_DEFAULT_GB = 4.0
_SLACK = 0.1  # of the limit: written between two scans, and left free by each
_written: Counter[Path] = Counter()


def limit() -> float:
    """In bytes, from $AFFORD_CACHE_GB."""
    text = os.environ.get("AFFORD_CACHE_GB") or _DEFAULT_GB
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise InputError(f"$AFFORD_CACHE_GB must be a number of gigabytes, not {text!r}.")


def count_write(cache: Path, size: int) -> None:
    """Prune at a process's first write, and then whenever the slack is used up."""
    is_first = cache not in _written
    _written[cache] += size
    if is_first or _written[cache] > _SLACK * limit():
        prune(cache)


def prune(cache: Path) -> None:
    _written[cache] = 0
    files = []
    for folder in cache.glob("*/"):
        if folder.name not in KEPT and not _is_pinned(folder):
            # Only our own kind of file, since $AFFORD_CACHE may name a folder that holds others.
            for path in folder.glob("*/*.np[yz]"):
                with contextlib.suppress(OSError):
                    if len(path.stem) in (16, 32) and not path.stem.strip("0123456789abcdef"):
                        facts = path.stat()
                        files.append((facts.st_mtime_ns, facts.st_size, path))
    excess = sum(size for _, size, _ in files) - (1 - _SLACK) * limit()
    for _, size, path in sorted(files):
        if excess <= 0:
            break
        with contextlib.suppress(OSError):
            path.unlink()
        excess -= size


@contextlib.contextmanager
def pinned(folder: Path) -> Iterator[None]:
    """Exempt one folder of the cache while a training reads it again and again."""
    pin = folder / f".pin-{os.getpid()}-{uuid.uuid4().hex}"
    folder.mkdir(parents=True, exist_ok=True)
    pin.touch()
    try:
        yield
    finally:
        pin.unlink(missing_ok=True)
        prune(folder.parent)


def _is_pinned(folder: Path) -> bool:
    return any(psutil.pid_exists(int(pin.name.split("-")[1])) for pin in folder.glob(".pin-*"))

"""A content-addressed store for costly arrays, shared safely between processes."""

import hashlib
import io
import json
import os
import zipfile
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import platformdirs

from afford_lib.errors import warn
from afford_lib.files import write_atomic

Arrays = dict[str, np.ndarray]
Value = TypeVar("Value")


def cache_folder() -> Path:
    """$AFFORD_CACHE, or the platform's cache folder."""
    folder = os.environ.get("AFFORD_CACHE") or platformdirs.user_cache_dir("afford_lib")
    return Path(folder).expanduser()


def digest(*parts: Any) -> str:
    """A stable hash of arrays and JSON-like values."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            hasher.update(f"{part.dtype}{part.shape}".encode())
            hasher.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            hasher.update(json.dumps(part, sort_keys=True).encode() + b"\0")
    return hasher.hexdigest()[:32]


def _path(stage: str, key: str) -> Path:
    return cache_folder() / stage / key[:2] / f"{key}.npz"


def lookup(stage: str, key: str) -> Arrays | None:
    """The stored arrays; None if absent or damaged, which the archive's checksums reveal."""
    try:
        with zipfile.ZipFile(_path(stage, key)) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
            if archive.comment.decode() != digest(key, sorted(members)):
                return None
        return {name: np.load(io.BytesIO(content)) for name, content in members.items()}
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile):
        return None


def store(stage: str, key: str, arrays: Arrays) -> None:
    """Keep `arrays`. A full or read-only disk costs speed later, never the result in hand."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            with archive.open(name, "w") as member:
                np.save(member, array, allow_pickle=False)
        archive.comment = digest(key, sorted(arrays)).encode()
    try:
        write_atomic(_path(stage, key), buffer.getvalue(), durable=False)  # checksums suffice
    except OSError as error:
        warn(f"Cannot write to the cache ({error.strerror}).")


def cached(stage: str, key: str, compute: Callable[[], Arrays]) -> Arrays:
    """Compute once. `stage` ends in a version, to be raised whenever its output changes."""
    arrays = lookup(stage, key)
    if arrays is None:
        arrays = compute()
        store(stage, key, arrays)
    return arrays


def cached_rows(
    stage: str,
    keys: list[str],
    inputs: list[Any],
    compute: Callable[[list[Any]], np.ndarray],
    batch_size: int = 8,
) -> np.ndarray:
    """One row per input, each cached on its own; the missing ones are computed in batches."""
    rows = [lookup(stage, key) for key in keys]
    missing = [index for index, row in enumerate(rows) if row is None]
    for start in range(0, len(missing), batch_size):
        batch = missing[start : start + batch_size]
        for index, row in zip(batch, compute([inputs[i] for i in batch]), strict=True):
            rows[index] = arrays = {"row": row}
            store(stage, keys[index], arrays)
    return np.stack([row["row"] for row in rows if row is not None])


class Recent(Generic[Value]):
    """The last few values, in memory, for what is needed again within a second."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._values: dict[Hashable, Value] = {}

    def get(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        value = self._values.pop(key) if key in self._values else compute()
        self._values[key] = value
        if len(self._values) > self._size:
            del self._values[next(iter(self._values))]
        return value

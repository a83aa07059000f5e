"""A store for costly arrays, keyed by their inputs and their code, and shared between processes."""

import contextlib
import io
import json
import os
import zipfile
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import platformdirs

from afford_lib.errors import tell, warn
from afford_lib.storage import cache_limit
from afford_lib.storage.files import digest, write_atomic
from afford_lib.storage.provenance import code_of, differences

Arrays = dict[str, np.ndarray]
Value = TypeVar("Value")


def cache_folder() -> Path:
    """$AFFORD_CACHE, or the platform's cache folder."""
    folder = os.environ.get("AFFORD_CACHE") or platformdirs.user_cache_dir("afford_lib")
    return Path(folder).expanduser()


def _path(name: str, key: str) -> Path:
    return cache_folder() / name / key[:2] / f"{key}.npz"


def lookup(name: str, key: str) -> Arrays | None:
    """The stored arrays; None if absent or damaged, which the archive's checksums reveal."""
    try:
        with zipfile.ZipFile(_path(name, key)) as archive:
            members = {member: archive.read(member) for member in archive.namelist()}
            if archive.comment.decode() != digest(key, sorted(members)):
                return None
        mark_used(_path(name, key))
        return {member: np.load(io.BytesIO(content)) for member, content in members.items()}
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile):
        return None


def store(name: str, key: str, arrays: Arrays) -> None:
    """Keep `arrays`. A full or read-only disk costs speed later, never the result in hand."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for label, array in arrays.items():
            with archive.open(label, "w") as member:
                np.save(member, array, allow_pickle=False)
        archive.comment = digest(key, sorted(arrays)).encode()
    try:
        write_atomic(_path(name, key), buffer.getvalue(), durable=False)  # checksums suffice
    except OSError as error:
        warn(f"Cannot write to the cache ({error.strerror}).")
    cache_limit.count_write(cache_folder(), buffer.tell())


def mark_used(path: Path) -> None:
    with contextlib.suppress(OSError):
        os.utime(path)


def discard(name: str, key: str) -> None:
    with contextlib.suppress(OSError):
        _path(name, key).unlink()


def cached(name: str, inputs: object, compute: Callable[[], Arrays]) -> Arrays:
    """Compute once for these `inputs`, which include the weights, and for `compute`'s code."""
    code = code_of(compute)
    arrays = lookup(name, key := digest(inputs, code))
    if arrays is None:
        explain(name, name, {"code": code})
        arrays = compute()
        store(name, key, arrays)
    return arrays


def cached_each(
    name: str,
    weights: object,
    inputs: list[Any],
    compute: Callable[[list[Any]], Any],
    batch_size: int = 8,
) -> list[Arrays]:
    """`compute` gives arrays, or one row, for each input. Only the missing are run, in batches."""
    code = code_of(compute)
    maker = digest(weights, code)
    keys = [digest(maker, one) for one in inputs]
    found = [lookup(name, key) or {} for key in keys]
    missing = [index for index, arrays in enumerate(found) if not arrays]
    if missing:
        explain(name, name, {"code": code})
    for start in range(0, len(missing), batch_size):
        batch = missing[start : start + batch_size]
        for index, made in zip(batch, compute([inputs[i] for i in batch]), strict=True):
            found[index] = made if isinstance(made, dict) else {"row": made}
            store(name, keys[index], found[index])
    return found


def cached_rows(
    name: str,
    weights: object,
    inputs: list[Any],
    compute: Callable[[list[Any]], np.ndarray],
    batch_size: int = 8,
) -> np.ndarray:
    """The rows of `cached_each`, stacked."""
    found = cached_each(name, weights, inputs, compute, batch_size)
    return np.stack([arrays["row"] for arrays in found])


def explain(work: object, title: str, facts: dict[str, Any]) -> None:
    """Say why the same `work` is done again, if its `facts` differ from last time's."""
    before = lookup("last time", key := digest(work))
    changed = differences(json.loads(str(before["facts"])), facts) if before else ""
    if changed:
        tell(f"Computing {title} again. Changed: {changed}.")
    if changed or not before:
        store("last time", key, {"facts": np.array(json.dumps(facts))})


class Recent(Generic[Value]):
    """The last few values, in memory, for what is needed again within a second."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._values: dict[Hashable, Value] = {}

    def get(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        return self.get_each(key, [None], lambda _: [compute()], maker=compute)[0]

    def get_each(
        self, key: Hashable, items: Sequence[Any], compute: Callable, maker: Callable | None = None
    ) -> list[Value]:
        """A value for each of `items`; `compute` gets those that are missing."""
        key = (key, digest(code_of(maker or compute)))
        known = {i: self._values.pop((key, i)) for i in items if (key, i) in self._values}
        if missing := [item for item in dict.fromkeys(items) if item not in known]:
            known |= zip(missing, compute(missing), strict=True)
        self._values |= {(key, item): value for item, value in known.items()}
        while len(self._values) > self._size:
            del self._values[next(iter(self._values))]
        return [known[item] for item in items]

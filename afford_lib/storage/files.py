"""Writing files so that a kill or a full disk never leaves half of one."""

import functools
import hashlib
import json
import os
import re
import time
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from afford_lib.errors import InputError

StrPath = str | os.PathLike[str]


def write_atomic(path: StrPath, content: bytes | str, *, durable: bool = True) -> Path:
    """Replace `path` with `content` in one step, creating its folder."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return path


def write_json(path: StrPath, value: Any) -> Path:
    return write_atomic(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Read one of our JSON files, refusing a damaged one or a later release's."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        version = int(content["format_version"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged or is not an afford_lib file: {error}") from error
    if version > newest:
        raise InputError(f"{path} has format {version}; upgrade afford_lib to open it.")
    return content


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


def content_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def file_digest(path: StrPath) -> str:
    """A hash of the content. A file that has not been touched since is not read again."""
    facts = os.stat(path)
    # File times tick slowly, so a file that was just written may change again unseen.
    is_settled = time.time() - max(facts.st_ctime, facts.st_mtime) > 2
    stamp = (facts.st_dev, facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns)
    return (_read_digest if is_settled else _read_digest.__wrapped__)(os.fspath(path), stamp)


@functools.lru_cache(100_000)
def _read_digest(path: str, stamp: tuple[int, ...]) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def slug(text: str) -> str:
    """A short file name from any text: letters and digits only, so it cannot leave its folder."""
    return re.sub(r"[\W_]+", "-", text.lower())[:40].strip("-") or "untitled"


def is_stray(path: Path) -> bool:
    """Whether an archiver or file manager left this behind (.DS_Store, ._x.jpg, __MACOSX)."""
    return any(p.startswith(".") or p in ("__MACOSX", "Thumbs.db") for p in path.parts)


def data_folder() -> Path:
    """Where datasets live: $AFFORD_DATA, or data/."""
    return Path(os.environ.get("AFFORD_DATA") or "data").expanduser()


def project_root() -> Path:
    """The working folder, or its parent if that is the one which holds notebooks/."""
    here = Path.cwd()
    return next((p for p in (here, here.parent) if (p / "notebooks").is_dir()), here)


def enter_project() -> None:
    """Work from the project's root, so that a notebook's paths hold wherever it was started."""
    os.chdir(project_root())

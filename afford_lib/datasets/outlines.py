"""Photos whose objects, or parts, are outlined: what the shipped heads learn from.

Three layouts are read: every object outlined (`classes/`, `instances/` and ../names.csv), boxes
of doors and handles (`boxes.csv`), and any dataset of masks that `load_dataset` opens.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy import ndimage

from afford_lib.datasets.layouts import find_data, load_dataset
from afford_lib.datasets.samples import Dataset, Sample
from afford_lib.storage.files import StrPath, digest, file_digest
from afford_lib.storage.images import (
    Box,
    bounding_box,
    fit,
    load_photo,
    resize_map,
    resize_mask,
    resize_photo,
    widen,
)

Names = tuple[str, ...]  # of one object, the usual one first; none for a plain backdrop
_OWNERS = {"door": "door", "cabinet door": "cabinet", "refrigerator door": "refrigerator"}


@dataclass(frozen=True)
class Part:
    sample: Sample  # how it is asked for
    truth: np.ndarray  # float32 (h, w)


@dataclass(frozen=True)
class Outlined:
    pixels: np.ndarray
    objects: np.ndarray  # int (h, w): 1 + an index into `names`, or 0 where nothing is known
    names: list[Names]
    is_complete: bool  # each object is outlined whole, and on its own
    parts: list[Part] = field(default_factory=list)
    focus: list[Box] = field(default_factory=list)  # what a crop should show
    focus_chances: np.ndarray | None = None


@dataclass(frozen=True)
class Source:
    """One photo, read only when it is needed."""

    kind: str  # "rooms", "doors" or "parts"
    photo: Path
    labels: str  # a digest
    read: Callable[[], Outlined]
    samples: tuple[Sample, ...] = ()


def load_sources(data: Dataset | StrPath) -> list[Source]:
    if not isinstance(data, Dataset):
        if ((folder := find_data(data)) / "instances").is_dir():
            return _rooms(folder)
        if (folder / "boxes.csv").is_file():
            return _doors(folder)
        data = load_dataset(folder)
    data.check()
    by_photo = defaultdict(list)
    for sample in data:
        by_photo[file_digest(sample.image)].append(sample)
    return [
        Source("parts", own[0].image, labels, partial(_read_parts, own), tuple(own))
        for own in by_photo.values()
        if (labels := digest(Dataset("", own).fingerprint, [sample.wordings for sample in own]))
    ]


def _rooms(folder: Path) -> list[Source]:
    table = folder.parent / "names.csv"
    names = {number: tuple(text.split(";")) for number, text in pd.read_csv(table).to_numpy()}
    sources = []
    outlined = {path.stem for path in (folder / "instances").glob("*.png")}
    for photo in sorted(p for p in (folder / "images").glob("*.jpg") if p.stem in outlined):
        files = [folder / kind / f"{photo.stem}.png" for kind in ("classes", "instances")]
        labels = digest([file_digest(path) for path in (table, *files)])
        sources.append(Source("rooms", photo, labels, partial(_read_room, photo, files, names)))
    return sources


def _read_room(photo: Path, files: list[Path], names: dict[int, Names]) -> Outlined:
    classes, instances = (np.array(Image.open(path), np.int64) for path in files)
    codes, objects, areas = np.unique(
        classes * 256 + instances, return_inverse=True, return_counts=True
    )
    is_named = np.isin(codes // 256, list(names))
    is_small = (codes > 255) & (areas > 0.001 * classes.size) & (areas < 0.15 * classes.size)
    objects, kinds = objects.reshape(classes.shape), codes[is_small] // 256
    chances = 1 / (kinds[:, None] == kinds).sum(axis=1)  # each class equally often
    return Outlined(
        load_photo(photo).pixels,
        (is_named.cumsum() * is_named)[objects],
        [names[code // 256] for code in codes[is_named]],
        is_complete=True,
        focus=[bounding_box(objects == index) for index in np.flatnonzero(is_small)],
        focus_chances=chances / chances.sum(),
    )


def _doors(folder: Path) -> list[Source]:
    return [
        Source("doors", photo, digest(rows), partial(_read_doors, photo, rows))
        for name, boxes in pd.read_csv(folder / "boxes.csv").groupby("image")
        for photo, rows in [(folder / name, boxes.iloc[:, 1:6].to_numpy().tolist())]
    ]


def _read_doors(photo: Path, rows: list[list]) -> Outlined:
    pixels = load_photo(photo).pixels
    shape, kinds = pixels.shape[:2], list(_OWNERS)
    objects, handles = np.zeros(shape, np.int64), np.zeros(shape, np.float32)
    for name, left, top, right, bottom in rows:
        if name == "handle":
            handles[top:bottom, left:right] = 1
        else:  # a door in perspective does not fill its box
            dx, dy = (right - left) // 10, (bottom - top) // 10
            objects[top + dy : bottom - dy, left + dx : right - dx] = kinds.index(name) + 1
    truths: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(shape, np.float32))
    for name, left, top, right, bottom in (row for row in rows if row[0] != "handle"):
        left, top, right, bottom = widen((left, top, right, bottom), shape, margin=0.05)
        truths[_OWNERS[name]][top:bottom, left:right] = handles[top:bottom, left:right]
    parts = [
        Part(Sample(photo, f"open the {owner}", photo, "open", (owner,), "handle"), truth)
        for owner, truth in truths.items()
        if truth.any()
    ]
    focus = [tuple(row[1:]) for row in rows if row[0] == "handle"]
    return Outlined(pixels, objects, [(_OWNERS[kind],) for kind in kinds], False, parts, focus)


def _read_parts(samples: list[Sample]) -> Outlined:
    pixels = load_photo(samples[0].image).pixels
    parts = [Part(sample, resize_map(sample.truth(), pixels.shape)) for sample in samples]
    parts = [part for part in parts if part.truth.max() > 0.5]
    objects = _backdrop(pixels).astype(np.int64)
    for number, part in enumerate(parts, start=2):
        objects[part.truth > 0.5] = number
    names = [(), *(part.sample.objects for part in parts)]
    focus = [bounding_box(part.truth > 0.5) for part in parts[:1]]
    return Outlined(pixels, objects, names, False, parts, focus)


def _backdrop(pixels: np.ndarray) -> np.ndarray:
    """The plain areas that reach the corners, which are rarely the object that a photo is of."""
    small = resize_photo(pixels, fit(pixels.shape, 128)).astype(np.int16)
    found = np.zeros(small.shape[:2], bool)
    for corner in ((0, 0), (0, -1), (-1, 0), (-1, -1)):
        areas, _ = ndimage.label(np.abs(small - small[corner]).max(axis=2) < 12)
        found |= areas == areas[corner]
    return resize_mask(found, pixels.shape)

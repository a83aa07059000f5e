"""Clicked points on a folder of photos, kept together with the manifest made from them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
from pydantic import BaseModel, ValidationError

from afford_lib.cache import digest
from afford_lib.datasets.manifest import MANIFEST, read_table, write_manifest
from afford_lib.datasets.points import Point, map_png, objects_map
from afford_lib.datasets.samples import photo_facts
from afford_lib.errors import InputError
from afford_lib.files import read_versioned, slug, write_atomic
from afford_lib.images import list_photos

FORMAT_VERSION = 1
POINTS_FILE = "annotations.json"
MAPS_FOLDER = "afford_maps"
AFFORDANCE_TYPES = (
    *("handheld", "operable", "sittable", "containable"),
    *("supportive", "decorative", "informative"),
)


class MarkedObject(BaseModel):
    name: str = ""
    affordance_type: str = AFFORDANCE_TYPES[0]
    points: list[Point] = []


class Entry(BaseModel):
    """One instruction on one photo."""

    instruction: str = ""
    objects: list[MarkedObject] = []
    nothing_serves: bool = False

    @property
    def marked(self) -> list[MarkedObject]:
        return [] if self.nothing_serves else [item for item in self.objects if item.points]

    @property
    def is_complete(self) -> bool:
        has_words = any(character.isalnum() for character in self.instruction)
        return has_words and (self.nothing_serves or bool(self.marked))


class Annotations(BaseModel):
    format_version: int = FORMAT_VERSION
    photos: dict[str, list[Entry]] = {}  # by path inside the folder
    last_photo: str | None = None


def photos_in(folder: Path) -> list[str]:
    inside = (path.relative_to(folder) for path in list_photos(folder))
    return [path.as_posix() for path in inside if path.parts[0] != MAPS_FOLDER]


def read_annotations(folder: Path) -> Annotations:
    path = folder / POINTS_FILE
    try:
        return Annotations(**read_versioned(path, FORMAT_VERSION) if path.exists() else {})
    except ValidationError as error:
        raise InputError(f"{path} is damaged: {error}") from error


@contextmanager
def editing(folder: Path) -> Iterator[Annotations]:
    """Read, change and save under a lock, so that two panels keep each other's work.

    The points are the record and are saved first. Maps and manifest follow from them, so the
    next edit or opening repairs whatever a kill left behind.
    """
    with filelock.FileLock(folder / ".lock"):
        _refuse_foreign_manifest(folder)
        annotations = read_annotations(folder)
        yield annotations
        write_atomic(folder / POINTS_FILE, annotations.model_dump_json())
        _export(folder, annotations)


def _refuse_foreign_manifest(folder: Path) -> None:
    if (folder / MANIFEST).exists():
        masks = [row.get("mask", "") for _, row in read_table(folder / MANIFEST, ("image",))]
        is_ours = all(mask.startswith(MAPS_FOLDER) for mask in masks)
        if not is_ours or not (folder / POINTS_FILE).exists():
            raise InputError(
                f"{folder / MANIFEST} has rows that annotate did not write, and they would be "
                "lost. Rename it first."
            )


def _export(folder: Path, annotations: Annotations) -> None:
    rows = []
    for photo, entries in sorted(annotations.photos.items()):
        for entry in entries:
            if not entry.is_complete or not (folder / photo).is_file():
                continue
            points = [item.points for item in entry.marked]
            # Named by its points, so the manifest never leads to a map of other ones.
            mask = f"{MAPS_FOLDER}/{slug(Path(photo).stem)}-{digest(photo, points)[:12]}.png"
            if not (folder / mask).exists():
                shape = photo_facts(folder / photo)[0]
                write_atomic(folder / mask, map_png(objects_map(points, shape), shape))
            names = ";".join(
                dict.fromkeys(i.name.replace(";", ",") for i in entry.marked if i.name)
            )
            rows.append(
                {"image": photo, "instruction": entry.instruction, "mask": mask, "objects": names}
            )
    write_manifest(folder / MANIFEST, rows)
    for stale in set((folder / MAPS_FOLDER).glob("*.png")) - {folder / row["mask"] for row in rows}:
        if _is_ours(stale):
            stale.unlink()


def _is_ours(path: Path) -> bool:
    return re.fullmatch(r".+-[0-9a-f]{12}", path.stem) is not None

"""Clicked points on a folder of photos, kept together with the manifest made from them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
from pydantic import BaseModel, ValidationError

from afford_lib.datasets.manifest import MANIFEST, manifest_bytes
from afford_lib.datasets.points import Point, map_png, objects_map
from afford_lib.datasets.samples import photo_facts
from afford_lib.errors import InputError
from afford_lib.storage.files import (
    content_digest,
    digest,
    file_digest,
    read_versioned,
    slug,
    write_atomic,
)
from afford_lib.storage.images import list_photos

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
    manifests: list[str] = []  # hashes of the last two that were written from these points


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
        annotations, on_disk = read_annotations(folder), _manifest_digest(folder)
        if on_disk and on_disk not in annotations.manifests:
            raise InputError(
                f"{folder / MANIFEST} holds work that annotate did not write, and it would be "
                "lost. Rename it first; load_dataset opens it under any name."
            )
        yield annotations
        samples = list(_samples(folder, annotations))
        text = manifest_bytes(row for row, _ in samples)
        annotations.manifests = [on_disk, content_digest(text)]
        write_atomic(folder / POINTS_FILE, annotations.model_dump_json())
        for row, points in samples:
            if not (folder / row["mask"]).exists():
                shape = photo_facts(folder / row["image"])[0]
                write_atomic(folder / row["mask"], map_png(objects_map(points, shape), shape))
        write_atomic(folder / MANIFEST, text)
        _remove_unused_maps(folder)


def _manifest_digest(folder: Path) -> str:
    return file_digest(folder / MANIFEST) if (folder / MANIFEST).exists() else ""


def _samples(folder: Path, annotations: Annotations) -> Iterator[tuple[dict, list[list[Point]]]]:
    """Each complete entry's manifest row, and its objects' points."""
    for photo, entries in sorted(annotations.photos.items()):
        for entry in entries:
            if entry.is_complete and (folder / photo).is_file():
                points = [item.points for item in entry.marked]
                # Named by its points, so the manifest never leads to a map of other ones.
                mask = f"{MAPS_FOLDER}/{slug(Path(photo).stem)}-{digest(photo, points)[:12]}.png"
                names = dict.fromkeys(i.name.replace(";", ",") for i in entry.marked if i.name)
                row = {"image": photo, "instruction": entry.instruction, "mask": mask}
                yield row | {"objects": ";".join(names)}, points


def _remove_unused_maps(folder: Path) -> None:
    """A map stays as long as any CSV here names it, the user's own copies included."""
    named = b"".join(path.read_bytes() for path in folder.glob("*.csv"))
    in_use = set(re.findall(rb"-([0-9a-f]{12})\.png", named))
    for path in (folder / MAPS_FOLDER).glob("*.png"):
        if (match := re.search(r"-([0-9a-f]{12})$", path.stem)) and match[1].encode() not in in_use:
            path.unlink()

"""What annotations.json holds: clicked points on a folder of photos."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from afford_lib.datasets.points import Point
from afford_lib.errors import InputError
from afford_lib.storage.files import read_versioned

FORMAT_VERSION = 2  # 1 has no ids and no `files`
POINTS_FILE = "annotations.json"
AFFORDANCE_TYPES = (
    *("handheld", "operable", "sittable", "containable"),
    *("supportive", "decorative", "informative"),
)


class MarkedObject(BaseModel):
    id: str = ""
    name: str = ""
    affordance_type: str = AFFORDANCE_TYPES[0]
    points: list[Point] = []


class Entry(BaseModel):
    """One instruction on one photo."""

    id: str = ""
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


class PhotoFile(BaseModel):
    """The photo that the points were put on, to know it again if it is renamed or resized."""

    stamp: tuple[int, int]  # size and time, which spare reading it
    digest: str
    shape: tuple[int, int]
    looks: str  # its perceptual hash


class Annotations(BaseModel):
    format_version: int = FORMAT_VERSION
    photos: dict[str, list[Entry]] = {}  # by path inside the folder
    files: dict[str, PhotoFile] = {}
    last_photo: str | None = None
    manifests: list[str] = []  # hashes of the last two that were written from these points


def read_annotations(folder: Path) -> Annotations:
    path = folder / POINTS_FILE
    content = read_versioned(path, FORMAT_VERSION) if path.exists() else {}
    try:
        saved = Annotations(**content | {"format_version": FORMAT_VERSION})
    except ValidationError as error:
        raise InputError(f"{path} is damaged: {error}") from error
    for entries in saved.photos.values():
        for number, entry in enumerate(entries):
            entry.id = entry.id or str(number)
            for place, item in enumerate(entry.objects):
                item.id = item.id or str(place)
    return saved

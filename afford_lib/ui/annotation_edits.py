"""The annotator's commands. Each names its photo, sample and object, so order alone matters."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from afford_lib.datasets.annotated_folder import AnnotatedFolder
from afford_lib.datasets.annotations import Entry, MarkedObject
from afford_lib.datasets.points import Point
from afford_lib.errors import InputError
from afford_lib.records import MAX_INSTRUCTION

Item = TypeVar("Item", Entry, MarkedObject)


class Editor:
    """Points are x and y from 0 to 1. A new id's sample or object is made by its first edit."""

    def __init__(self, folder: AnnotatedFolder) -> None:
        self.folder = folder
        self.history: list[tuple[str, object, list[Entry], list[Entry]]] = []

    def set_instruction(self, photo: str, entry: str, text: str, was: str = "") -> None:
        text = " ".join(text.split())
        if len(text) > MAX_INSTRUCTION:
            raise InputError(f"An instruction has at most {MAX_INSTRUCTION} characters.")
        with self._changing(photo) as entries:
            _replace(_find(entries, entry, Entry), "instruction", text, was)

    def set_nothing_serves(self, photo: str, entry: str, flag: bool) -> None:
        with self._changing(photo) as entries:
            _find(entries, entry, Entry).nothing_serves = flag

    def set_name(self, photo: str, entry: str, item: str, text: str, was: str = "") -> None:
        with self._changing(photo) as entries:
            _replace(_object(entries, entry, item), "name", text.strip(), was)

    def set_type(self, photo: str, entry: str, item: str, kind: str) -> None:
        with self._changing(photo) as entries:
            _object(entries, entry, item).affordance_type = kind

    def add_points(self, photo: str, entry: str, item: str, points: Sequence[Point]) -> None:
        with self._changing(photo) as entries:
            if _find(entries, entry, Entry).nothing_serves:
                raise InputError("This sample says that nothing serves. Untick that first.")
            _object(entries, entry, item).points += self._in_pixels(photo, points)

    def erase(self, photo: str, entry: str, points: Sequence[Point], reach: float) -> None:
        """`reach` is a share of the photo's width."""
        with self._changing(photo) as entries:
            stroke = self._in_pixels(photo, points)
            reach *= self.folder.saved.files[photo].shape[1]
            for item in (item for one in entries if one.id == entry for item in one.marked):
                item.points = [
                    p for p in item.points if all(math.dist(p, q) > reach for q in stroke)
                ]

    def delete(self, photo: str, entry: str, item: str | None = None) -> None:
        with self._changing(photo, needs_photo=False) as entries:
            for one in (one for one in entries if one.id == entry):
                one.objects = [other for other in one.objects if other.id != item]
            entries[:] = [one for one in entries if item is not None or one.id != entry]

    def undo(self) -> tuple[str, str] | None:
        """Take back this editor's last change and no one else's. Returns its photo and sample."""
        if not self.history:
            return None
        photo, shape, before, after = self.history.pop()
        if photo not in self.folder.photos or self._shape(photo) not in (shape, None):
            raise InputError(f"{photo} was renamed or resized, so that change cannot be undone.")
        try:
            with self.folder.editing(photo, needs_photo=photo not in self.folder.problems) as now:
                doubled = _doubled(now)
                _revert(now, before, after)
                _refuse_doubles(now, doubled | _doubled(before))
        except Exception:
            self.history.append((photo, shape, before, after))
            raise
        return photo, next(e.id for e in (*before, *after) if e not in before or e not in after)

    @contextmanager
    def _changing(self, photo: str, *, needs_photo: bool = True) -> Iterator[list[Entry]]:
        with self.folder.editing(photo, needs_photo=needs_photo) as entries:
            before, shape = [entry.model_copy(deep=True) for entry in entries], self._shape(photo)
            yield entries
            _refuse_doubles(entries, _doubled(before))
        if entries != before:
            self.history.append((photo, shape, before, [e.model_copy(deep=True) for e in entries]))

    def _shape(self, photo: str) -> tuple[int, int] | None:
        file = self.folder.saved.files.get(photo)
        return file.shape if file else None

    def _in_pixels(self, photo: str, points: Sequence[Point]) -> list[Point]:
        height, width = self.folder.saved.files[photo].shape
        return [(round(x * width, 1), round(y * height, 1)) for x, y in points]


def _find(items: list[Item], wanted: str, kind: type[Item]) -> Item:
    if all(item.id != wanted for item in items):
        items.append(kind(id=wanted))
    return next(item for item in items if item.id == wanted)


def _object(entries: list[Entry], entry: str, item: str) -> MarkedObject:
    return _find(_find(entries, entry, Entry).objects, item, MarkedObject)


def _replace(item: Entry | MarkedObject, field: str, text: str, was: str) -> None:
    if getattr(item, field).split() not in ([], was.split(), text.split()):
        raise InputError(f"Another panel has made that {getattr(item, field)!r}; type it again.")
    setattr(item, field, text)


def _doubled(entries: list[Entry]) -> set[str]:
    texts = [entry.instruction.casefold().rstrip(".?! ") for entry in entries if entry.instruction]
    return {text for text in texts if texts.count(text) > 1}


def _refuse_doubles(entries: list[Entry], allowed: set[str]) -> None:
    if new := _doubled(entries) - allowed:
        raise InputError(f"This photo already has a sample for {min(new)!r}; choose it instead.")


def _revert(now: list[Any], before: list[Any], after: list[Any]) -> None:
    """Take the change from `before` to `after` out of `now`, and leave later changes in."""
    old, current = ({item.id: item for item in items} for items in (before, now))
    for index, item in enumerate(before):
        if item.id not in current and all(item.id != other.id for other in after):
            now.insert(index, item)
    for new in (item for item in after if item.id in current):
        item, was = current[new.id], old.get(new.id, blank := type(new)(id=new.id))
        for field, value in new:
            if field == "objects":
                _revert(item.objects, was.objects, value)
            elif field == "points":
                added, removed = set(value) - set(was.points), set(was.points) - set(value)
                kept = [point for point in item.points if point not in added]
                is_untouched = item.points == value
                item.points = was.points if is_untouched else [*kept, *sorted(removed - set(kept))]
            elif getattr(item, field) == value:
                setattr(item, field, getattr(was, field))
        if new.id not in old and item == blank:
            now.remove(item)

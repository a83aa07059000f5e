"""Keeping a folder's points, maps and manifest in step with each other and with its photos.

The points are the record and are saved first. Maps and manifest follow from them, so the next
edit or opening repairs whatever a kill left behind.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import filelock
from PIL import Image

from afford_lib.datasets.annotations import (
    POINTS_FILE,
    Annotations,
    Entry,
    PhotoFile,
    read_annotations,
)
from afford_lib.datasets.manifest import HEADER, MANIFEST, manifest_lines
from afford_lib.datasets.points import Point, map_png, objects_map
from afford_lib.datasets.samples import photo_facts
from afford_lib.errors import InputError
from afford_lib.storage.copies import look_alike
from afford_lib.storage.files import content_digest, digest, file_digest, slug, write_atomic
from afford_lib.storage.images import (
    MAPS_FOLDER,
    WORKING_SIDE,
    check_proportions,
    fit,
    list_photos,
)


@dataclass(frozen=True)
class _Written:
    """One photo's share of the files, kept so that a click does not redo the other photos'."""

    entries: str
    file: str
    rows: bytes
    maps: dict[str, list[list[Point]]]
    samples: int


class AnnotatedFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.saved = path, Annotations()
        self.photos: list[str] = []  # those on disk, and labelled ones that are gone
        self.problems: dict[str, str] = {}  # by photo
        self._written: dict[str, _Written] = {}
        self._stamp: object = None
        if not list_photos(path) and not (path / POINTS_FILE).exists():
            raise InputError(f"There are no photos in {path}.")
        self.rescan()

    def rescan(self) -> None:
        """Follow photos that were renamed or resized, and name those that cannot be followed."""
        with self._locked():
            self._check_manifest()
            on_disk = [path.relative_to(self.path).as_posix() for path in list_photos(self.path)]
            old_maps = {name for photo in self.saved.photos for name in self._share(photo).maps}
            self._follow_renames(on_disk)
            self.problems = {}
            for photo in self.saved.photos:
                with suppress(InputError):
                    self._check(photo)
            self.photos = sorted({*on_disk, *self.problems})
            self._save(list(self.saved.photos), old_maps)

    def entries(self, photo: str) -> list[Entry]:
        with self._locked():
            return self.saved.photos.get(photo, [])

    def counts(self) -> dict[str, int]:
        """The complete samples of each photo that is in order."""
        usable = (photo for photo in self.saved.photos if photo not in self.problems)
        return {photo: count for photo in usable if (count := self._share(photo).samples)}

    @contextmanager
    def editing(self, photo: str, *, needs_photo: bool = True) -> Iterator[list[Entry]]:
        """Read, change and save under a lock, so that two panels keep each other's work."""
        with self._locked():
            self._check_manifest()
            old_maps = set(self._share(photo).maps)
            if needs_photo:
                self._check(photo)
            entries = [entry.model_copy(deep=True) for entry in self.saved.photos.get(photo, [])]
            yield entries
            self.saved.photos[photo], self.saved.last_photo = entries, photo
            self._written.pop(photo, None)
            if not entries:
                for table in (self.saved.photos, self.saved.files, self.problems):
                    table.pop(photo, None)
            self._save([photo], old_maps)

    def has_changed(self, photo: str) -> bool:
        file, path = self.saved.files.get(photo), self.path / photo
        return not path.is_file() or (file is not None and file.stamp != _stamp(path))

    def check(self, photo: str) -> None:
        """Raise if `photo` cannot be labelled, and scale its points if it was resized."""
        before = self.saved.files.get(photo)
        if before is None or not (self.path / photo).is_file():
            photo_facts(self.path / photo)
        elif before.stamp != _stamp(self.path / photo) or photo in self.problems:
            with self.editing(photo):
                pass

    @contextmanager
    def _locked(self) -> Iterator[None]:
        if not self.path.is_dir():
            raise InputError(f"{self.path} was moved or deleted; call annotate on its new place.")
        with filelock.FileLock(self.path / ".lock"):
            if self._stamp != (stamp := self._record_stamp()):  # another panel has written
                self.saved, self._written, self._stamp = read_annotations(self.path), {}, stamp
            try:
                yield
            except OSError:
                self._stamp = None  # what is in memory may not have been saved
                raise

    def _record_stamp(self) -> object:
        record = self.path / POINTS_FILE
        return file_digest(record) if record.exists() else ""

    def _check_manifest(self) -> None:
        manifest = self.path / MANIFEST
        self._manifest = file_digest(manifest) if manifest.exists() else ""
        if self._manifest and self._manifest not in self.saved.manifests:
            raise InputError(
                f"{manifest} holds work that annotate did not write, and it would be lost. "
                "Rename it first; load_dataset opens it under any name."
            )

    def _follow_renames(self, on_disk: list[str]) -> None:
        """By content, since renumbered frames of one camera take each other's names."""
        saved, stamps = self.saved, {photo: _stamp(self.path / photo) for photo in on_disk}
        labelled = {photo: saved.files[photo] for photo in saved.photos if photo in saved.files}
        gone = {
            file.digest: photo
            for photo, file in labelled.items()
            if photo not in stamps
            or (file.stamp != stamps[photo] and file.digest != file_digest(self.path / photo))
        }
        sizes, leaving = {labelled[photo].stamp[0] for photo in gone.values()}, set(gone.values())
        free = (
            p
            for p in on_disk
            if stamps[p][0] in sizes and (p in leaving or not saved.photos.get(p))
        )
        moves = {gone[d]: photo for photo in free if (d := file_digest(self.path / photo)) in gone}
        for old in sorted(
            leaving & set(moves.values()) - set(moves)
        ):  # displaced, with no new home
            moves[old] = f"{old} (replaced {labelled[old].digest[:6]})"
        moved = {new: (saved.photos.pop(old), saved.files.pop(old)) for old, new in moves.items()}
        for photo, (entries, file) in moved.items():
            saved.photos[photo], saved.files[photo], self._written = entries, file, {}

    def _check(self, photo: str) -> None:
        path, before = self.path / photo, self.saved.files.get(photo)
        try:
            if not (before and path.is_file() and before.stamp == _stamp(path)):
                facts = photo_facts(path)
                if before and not look_alike(before.looks, facts.looks):
                    raise InputError(f"{photo} is no longer the photo that was labelled.")
                self._rescale(photo, before.shape if before else self._mapped(photo), facts.shape)
                self.saved.files[photo] = PhotoFile(
                    stamp=_stamp(path),
                    digest=file_digest(path),
                    shape=facts.shape,
                    looks=facts.looks,
                )
                self._written.pop(photo, None)
            if self.problems.pop(photo, None):
                self._written.pop(photo, None)
        except InputError as error:
            if self.saved.photos.get(photo):
                self.problems[photo] = str(error).replace(str(path), photo)
                self._written.pop(photo, None)
            raise

    def _mapped(self, photo: str) -> tuple[int, int] | None:
        """Format 1 did not record a photo's size, but drew its maps at that size."""
        for name in self._share(photo).maps:
            with suppress(OSError), Image.open(self.path / name) as image:
                return image.height, image.width
        return None

    def _rescale(self, photo: str, old: tuple[int, int] | None, new: tuple[int, int]) -> None:
        if old and old != new:
            check_proportions(old, new, f"What was labelled of {photo}")
            y_scale, x_scale = new[0] / old[0], new[1] / old[1]
            for item in (
                item for entry in self.saved.photos.get(photo, ()) for item in entry.objects
            ):
                item.points = [
                    (round(x * x_scale, 1), round(y * y_scale, 1)) for x, y in item.points
                ]

    def _share(self, photo: str) -> _Written:
        if photo not in self._written:
            entries, rows, maps = self.saved.photos.get(photo, []), [], {}
            for entry in (entry for entry in entries if entry.is_complete):
                points = [item.points for item in entry.marked]
                # Named by its points, so the manifest never leads to a map of other ones.
                mask = f"{MAPS_FOLDER}/{slug(Path(photo).stem)}-{digest(photo, points)[:12]}.png"
                names = dict.fromkeys(i.name.replace(";", ",") for i in entry.marked if i.name)
                row = {"image": photo, "instruction": entry.instruction, "mask": mask}
                if photo in self.problems:  # so that loading names it, and scores no wrong map
                    row["mask"] = f"{MAPS_FOLDER}/none until annotate accepts this photo"
                rows.append(row | {"objects": ";".join(names)})
                maps[mask] = points
            key, file = json.dumps(photo), self.saved.files.get(photo)
            self._written[photo] = _Written(
                f"{key}:[{','.join(entry.model_dump_json() for entry in entries)}]",
                f"{key}:{file.model_dump_json()}" if file else "",
                manifest_lines(rows),
                maps,
                len(rows),
            )
        return self._written[photo]

    def _save(self, changed: list[str], old_maps: set[str]) -> None:
        shares = [self._share(photo) for photo in sorted(self.saved.photos)]
        manifest = HEADER + b"".join(share.rows for share in shares)
        self.saved.manifests = [self._manifest, content_digest(manifest)]
        record = (
            self.saved.model_dump_json(exclude={"photos", "files"})[:-1]
            + f',"photos":{{{",".join(share.entries for share in shares)}}}'
            + f',"files":{{{",".join(share.file for share in shares if share.file)}}}}}'
        ).encode()
        write_atomic(self.path / POINTS_FILE, record)
        self._stamp = content_digest(record)
        for photo in changed:
            for name, points in self._share(photo).maps.items():
                old_maps.discard(name)
                if photo in self.saved.files and not (self.path / name).exists():
                    shape = self.saved.files[photo].shape
                    size = fit(shape, min(WORKING_SIDE, max(shape)))
                    write_atomic(self.path / name, map_png(objects_map(points, shape), size))
        write_atomic(self.path / MANIFEST, manifest)
        self._remove_maps(old_maps)

    def _remove_maps(self, unused: set[str]) -> None:
        """A map stays as long as a table here may name it, the user's own copies included."""
        if unused and not any(self.path.glob("*.xlsx")):
            named = b"".join(path.read_bytes() for path in self.path.glob("*.csv"))
            for name in unused:
                if name[-16:].encode() not in named:
                    (self.path / name).unlink(missing_ok=True)


def _stamp(path: Path) -> tuple[int, int]:
    return path.stat().st_size, path.stat().st_mtime_ns

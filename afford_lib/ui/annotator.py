"""A panel for making ground truth as the paper's LLMaFF was made (§3).

The browser holds the selection and sends commands, which are carried out in order. So whatever is
typed or clicked while SAM runs lands on the object that it was meant for.
"""

import functools
from pathlib import Path
from typing import Any

import anywidget
import numpy as np

from afford_lib import overlay
from afford_lib.datasets.annotated_folder import AnnotatedFolder
from afford_lib.datasets.annotations import AFFORDANCE_TYPES
from afford_lib.datasets.points import Point, objects_map
from afford_lib.errors import InputError
from afford_lib.pipeline import WorldAfford
from afford_lib.storage.files import StrPath, file_digest
from afford_lib.storage.images import Photo, load_photo
from afford_lib.storage.privacy import redact
from afford_lib.ui.annotation_edits import Editor

_SIDE = 640
_REGION_POINTS = 150  # about as many are spread over a SAM region
_EDITS = "set_instruction set_nothing_serves set_name set_type add_points erase delete".split()


def annotate(folder: StrPath, model: WorldAfford | None = None) -> "Annotator":
    """The panel for the photos in `folder`, where it saves every change. `model` lends its SAM."""
    return Annotator(Path(folder).expanduser().absolute(), model or WorldAfford())


class Annotator(anywidget.AnyWidget):
    _esm = Path(__file__).with_name("annotator.js").read_text(encoding="utf-8")
    _css = Path(__file__).with_name("annotator.css").read_text(encoding="utf-8")

    def __init__(self, folder: Path, model: WorldAfford) -> None:
        self.folder, self.model = AnnotatedFolder(folder), model
        self.editor = Editor(self.folder)
        super().__init__()
        self.on_msg(lambda _, command, __: self.send(self.answer(**command)))

    def __repr__(self) -> str:
        return f"Annotator({redact(self.folder.path)!r})"

    def answer(
        self,
        action: str,
        photo: str | None = None,
        entry: str | None = None,
        *,
        ticket: str = "",
        **details: Any,
    ) -> dict[str, Any]:
        """Carry out one command, and describe what to show. Jupyter would drop an exception."""
        folder, reply = self.folder, dict[str, Any](ticket=ticket)
        photos = folder.photos
        try:
            if action == "start" or (photo and folder.has_changed(photo)):
                photo = self._rescan(photo or folder.saved.last_photo, action)
            if action == "undo":
                photo, entry = self.editor.undo() or (photo, entry)
            elif action == "add_region":
                region = self.model.segment(self._photo(str(photo)), details["points"][0])
                self.editor.add_points(
                    str(photo), str(entry), details["item"], _spread_over(region)
                )
            elif action in _EDITS:
                getattr(self.editor, action)(photo, entry, **details)
        except Exception as error:
            reply["error"] = redact(str(error))
        if action == "start" or folder.photos != photos:
            reply |= {"photos": folder.photos, "labelled": list(folder.counts())}
            reply |= {"types": AFFORDANCE_TYPES, "colours": overlay.COLOURS}
        return reply | self._view(str(photo), entry)

    def _rescan(self, photo: str | None, action: str) -> str:
        """`photo` under the name that it has now."""
        file = self.folder.saved.files.get(photo or "")
        self.folder.rescan()
        renamed = (
            p for p, now in self.folder.saved.files.items() if file and now.digest == file.digest
        )
        if homes := list(renamed):
            return photo if photo in homes else homes[0]
        if photo in self.folder.photos:
            return str(photo)
        if action in (*_EDITS, "add_region"):
            raise InputError(f"{photo} is gone.")
        return next(iter(self.folder.photos), "")

    def _view(self, photo: str, entry: str | None) -> dict[str, Any]:
        view: dict[str, Any] = {"photo": photo, "entry": entry, "entries": []}
        try:
            view["entries"] = [one.model_dump() for one in self.folder.entries(photo)]
            self.folder.check(photo)
            loaded, entries = self._photo(photo), self.folder.entries(photo)
            pixels = overlay.shrink(loaded.pixels, _SIDE)
            shown = next((one for one in entries if entry in (one.id, None)), None)
            if shown and shown.marked:
                heat = objects_map([item.points for item in shown.marked], loaded.shape)
                pixels = overlay.with_heat(pixels, heat)
            view |= {"picture": overlay.data_url(pixels), "shape": loaded.shape}
            view["entries"] = [one.model_dump() for one in entries]  # it may have been resized
        except Exception as error:
            view["fault"] = redact(str(error))
        counts = self.folder.counts()
        return view | {
            "is_labelled": photo in counts,
            "photos_labelled": len(counts),
            "samples": sum(counts.values()),
            "problems": list(self.folder.problems.values()),
            "can_undo": bool(self.editor.history),
        }

    def _photo(self, photo: str) -> Photo:
        path = self.folder.path / photo
        return _load(path, file_digest(path) if path.is_file() else "")


@functools.lru_cache(2)
def _load(path: Path, content: str) -> Photo:
    return load_photo(path).without_original()


def _spread_over(mask: np.ndarray) -> list[Point]:
    step = max(1, round(np.sqrt(mask.sum() / _REGION_POINTS)))
    cells = np.argwhere(mask[::step, ::step]) * step + 0.5
    return [(float(x / mask.shape[1]), float(y / mask.shape[0])) for y, x in cells]

"""A panel for making ground truth as the paper's LLMaFF was made (§3)."""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import anywidget
import ipywidgets as widgets
import numpy as np
import traitlets
from PIL import Image, ImageDraw

from afford_lib import overlay
from afford_lib.datasets import annotations as store
from afford_lib.datasets.annotations import AFFORDANCE_TYPES, Entry, MarkedObject
from afford_lib.datasets.points import Point, objects_map
from afford_lib.errors import InputError
from afford_lib.pipeline import WorldAfford
from afford_lib.records import MAX_INSTRUCTION
from afford_lib.storage.files import StrPath
from afford_lib.storage.images import Photo, load_photo
from afford_lib.storage.markup import to_html
from afford_lib.storage.privacy import redact

_SIDE = 640
_REGION_POINTS = 150  # about as many are spread over a SAM region


def annotate(folder: StrPath, model: WorldAfford | None = None) -> "Annotator":
    """The panel for the photos in `folder`, where it saves every change. `model` lends its SAM."""
    return Annotator(Path(folder).expanduser().absolute(), model or WorldAfford())


class _Canvas(anywidget.AnyWidget):
    _esm = (Path(__file__).parent / "annotator.js").read_text(encoding="utf-8")
    picture = traitlets.Unicode().tag(sync=True)


class Annotator(widgets.VBox):
    """The files are the state: each change is applied to them, and the panel drawn from them."""

    def __init__(self, folder: Path, model: WorldAfford) -> None:
        self.folder, self.model = folder, model
        if not (photos := store.photos_in(folder)):
            raise InputError(f"There are no photos in {folder}.")
        with store.editing(folder) as saved:
            first = saved.last_photo if saved.last_photo in photos else photos[0]
        self._history: list[tuple[str, int, Entry]] = []
        self._loaded: tuple[str, Photo] | None = None
        self._is_drawing = False

        self.photo = widgets.Dropdown(options=photos, value=first, description="Photo")
        self.entry = widgets.Dropdown(options=[("new", 0)], description="Sample")
        self.instruction = widgets.Text(
            description="Instruction", continuous_update=False, layout={"width": "40em"}
        )
        self.nothing = widgets.Checkbox(description="Nothing serves", indent=False)
        self.object = widgets.Dropdown(options=[("new", 0)], description="Object")
        self.name = widgets.Text(description="Name", continuous_update=False)
        self.kind = widgets.Dropdown(options=AFFORDANCE_TYPES, description="Type")
        self.tool = widgets.ToggleButtons(options=["Points", "SAM region", "Erase"])
        self.undo = widgets.Button(description="Undo")
        self.canvas, self.status = _Canvas(), widgets.HTML()

        self._on(self.photo, lambda _: self._show(entry=0, item=0))
        self._on(self.entry, lambda _: self._show(item=0))
        self._on(self.object, lambda _: self._show())
        self._on(self.instruction, lambda text: self._set_instruction(text))
        self._on(self.nothing, lambda flag: self._set(lambda entry: entry, nothing_serves=flag))
        self._on(self.name, lambda text: self._set(self._current_object, name=text.strip()))
        self._on(self.kind, lambda kind: self._set(self._current_object, affordance_type=kind))
        self.undo.on_click(lambda _: self._guarded(self._undo))
        self.canvas.on_msg(lambda _, message, __: self.click(message["points"]))
        super().__init__(
            [
                widgets.HBox([self.photo, self.entry]),
                widgets.HBox([self.instruction, self.nothing]),
                widgets.HBox([self.object, self.name, self.kind]),
                widgets.HBox([self.tool, self.undo]),
                self.status,
                self.canvas,
            ]
        )
        self.add_class("afford-annotator")
        self._guarded(self._show)

    def click(self, shares: list[Point]) -> None:
        """Apply the current tool at each x and y, given from 0 to 1."""
        self._guarded(lambda: self._apply_tool(shares))

    def _on(self, control: widgets.Widget, act: Callable[[Any], None]) -> None:
        def react(change: Any) -> None:
            if not self._is_drawing:
                self._guarded(lambda: act(change["new"]))

        control.observe(react, "value")

    def _guarded(self, act: Callable[[], None]) -> None:
        try:
            act()
        except Exception as error:  # Jupyter would drop it
            self.status.value = (
                f"<b style='color:#c00'>Not saved: {to_html(redact(str(error)))}</b>"
            )

    @contextmanager
    def _changing(self) -> Iterator[Entry]:
        photo, index = self.photo.value, self.entry.value
        with store.editing(self.folder) as saved:
            entries = saved.photos.setdefault(photo, [])
            entries += [Entry() for _ in range(index + 1 - len(entries))]
            before = entries[index].model_copy(deep=True)
            yield entries[index]
            saved.last_photo = photo
        self._history.append((photo, index, before))
        self._show()

    def _set(self, pick: Callable[[Entry], Any], **values: Any) -> None:
        with self._changing() as entry:
            for name, value in values.items():
                setattr(pick(entry), name, value)

    def _set_instruction(self, text: str) -> None:
        if len(text) > MAX_INSTRUCTION:
            raise InputError(f"An instruction has at most {MAX_INSTRUCTION} characters.")
        self._set(lambda entry: entry, instruction=text.strip())

    def _current_object(self, entry: Entry) -> MarkedObject:
        entry.objects += [MarkedObject() for _ in range(self.object.value + 1 - len(entry.objects))]
        return entry.objects[self.object.value]

    def _apply_tool(self, shares: list[Point]) -> None:
        photo = self._photo()
        if self.tool.value == "SAM region":
            self.status.value = "Working: SAM…"
            shares = _spread_over(self.model.segment(photo, shares[0]))
        points = [(round(x * photo.shape[1], 1), round(y * photo.shape[0], 1)) for x, y in shares]
        with self._changing() as entry:
            item = self._current_object(entry)
            if self.tool.value == "Erase":
                reach = 0.03 * max(photo.shape)
                item.points = [
                    p for p in item.points if all(math.dist(p, q) > reach for q in points)
                ]
            else:
                item.points, entry.nothing_serves = item.points + points, False

    def _undo(self) -> None:
        if self._history:
            photo, index, before = self._history[-1]
            with store.editing(self.folder) as saved:
                saved.photos[photo][index] = before
            self._history.pop()
            self._show(photo=photo, entry=index)

    def _photo(self) -> Photo:
        if self._loaded is None or self._loaded[0] != self.photo.value:
            self.canvas.picture = ""  # so that an unreadable photo never shows the last one
            self._loaded = (self.photo.value, load_photo(self.folder / self.photo.value))
        return self._loaded[1]

    def _show(
        self, photo: str | None = None, entry: int | None = None, item: int | None = None
    ) -> None:
        saved = store.read_annotations(self.folder)
        self._is_drawing = True
        try:
            self.photo.value = photo or self.photo.value
            entries = saved.photos.get(self.photo.value, [])
            current = _choose(
                self.entry, [e.instruction for e in entries], entry, [*entries, Entry()]
            )
            names = [marked.name for marked in current.objects]
            marked = _choose(self.object, names, item, [*current.objects, MarkedObject()])
            self.instruction.value, self.nothing.value = current.instruction, current.nothing_serves
            self.name.value, self.kind.value = marked.name, marked.affordance_type
        finally:
            self._is_drawing = False
        self.canvas.picture = overlay.data_url(draw(self._photo(), current))
        count = sum(e.is_complete for entries in saved.photos.values() for e in entries)
        todo = (
            "" if current.is_complete else " This one needs an instruction, and points or a tick."
        )
        self.status.value = f"Saved: {count} complete samples.{todo}"


def draw(photo: Photo, entry: Entry) -> np.ndarray:
    """The photo under the entry's map, with each object's points in a colour of its own."""
    pixels = overlay.shrink(photo.pixels, _SIDE)
    if entry.marked:
        pixels = overlay.with_heat(
            pixels, objects_map([m.points for m in entry.marked], photo.shape)
        )
    image = Image.fromarray(pixels)
    pen, scale = ImageDraw.Draw(image), image.width / photo.shape[1]
    for marked, colour in zip(entry.marked, itertools.cycle(overlay.COLOURS)):
        for x, y in marked.points:
            pen.circle((x * scale, y * scale), 3, fill=colour, outline="black")
    return np.asarray(image)


def _choose(menu: widgets.Dropdown, labels: list[str], index: int | None, things: list) -> Any:
    """Fill `menu` with `labels` and "new", keep or move its choice, and return what is chosen."""
    index = min(menu.value if index is None else index, len(labels))
    options = [(f"{n + 1}. {label or 'unnamed'}", n) for n, label in enumerate(labels)]
    if list(menu.options) != (options := [*options, ("new", len(labels))]):
        menu.options = options
    menu.value = index
    return things[index]


def _spread_over(mask: np.ndarray) -> list[Point]:
    step = max(1, round(np.sqrt(mask.sum() / _REGION_POINTS)))
    cells = np.argwhere(mask[::step, ::step]) * step + 0.5
    return [(float(x / mask.shape[1]), float(y / mask.shape[0])) for y, x in cells]

"""A panel for trying photos, instructions, plans and thresholds."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import ipywidgets as widgets
import numpy as np

from afford_lib import overlay
from afford_lib.errors import InputError
from afford_lib.pipeline import WorldAfford
from afford_lib.prediction import Prediction
from afford_lib.records import Plan
from afford_lib.storage.cache import cache_folder
from afford_lib.storage.files import StrPath, content_digest, project_root, slug, write_atomic
from afford_lib.storage.images import PHOTO_SUFFIXES, Photo, list_photos, load_photo
from afford_lib.storage.markup import to_html
from afford_lib.storage.privacy import redact
from afford_lib.timing import stopwatch

_SAMPLE_PHOTOS = "data/sample/scenes/images"
_SIDE = 560
_CHOSEN, _REJECTED = (80, 255, 120), (190, 190, 190)
_LISTED = 5  # regions of each kind


def explore(model: WorldAfford, folder: StrPath | None = None) -> "Explorer":
    """The panel, offering the photos in `folder`: by default the sample ones, if they are here."""
    if folder is not None and not Path(folder).expanduser().is_dir():
        raise InputError(f"There is no folder {folder}.")
    return Explorer(model, Path(folder or project_root() / _SAMPLE_PHOTOS).expanduser())


class Explorer(widgets.VBox):
    """`result` is the prediction on show."""

    def __init__(self, model: WorldAfford, folder: Path) -> None:
        self.model = model
        self.result: Prediction | None = None
        self._loaded: tuple[Path, Photo] | None = None
        self._is_edited = False
        wide = widgets.Layout(width="98%")
        choices = [(str(path.relative_to(folder)), path) for path in list_photos(folder)]
        self.photo = widgets.Dropdown(options=choices, description="Photo")
        self.upload = widgets.FileUpload(accept=",".join(sorted(PHOTO_SUFFIXES)))
        self.instruction = widgets.Text(
            description="Instruction",
            placeholder="I am thirsty",
            continuous_update=False,
            layout=wide,
        )
        self.threshold = widgets.FloatSlider(
            model.settings.cutoff, min=0, max=1, step=0.01, description="Threshold"
        )
        self.step = widgets.Dropdown(options=[("whole plan", -1)], description="Map")
        self.outlines = widgets.Checkbox(True, description="Outline regions", indent=False)
        self.plan = widgets.Textarea(rows=4, placeholder="cut with: knife: blade", layout=wide)
        self.use_plan = widgets.Button(description="Use this plan")
        self.status, self.details = widgets.HTML(), widgets.HTML()
        self.picture = widgets.Image(
            format="jpeg", layout={"object_fit": "contain", "object_position": "top"}
        )
        self.code = widgets.Textarea(rows=3, description="As code", layout=wide)

        self.photo.observe(lambda _: self._answer(), "value")
        self.upload.observe(lambda _: self._add_upload(), "value")
        self.instruction.observe(lambda _: self._answer(replan=True), "value")
        self.threshold.observe(lambda _: self._answer(), "value")
        self.use_plan.on_click(lambda _: self._answer(edit=True))
        self.step.observe(lambda _: self._draw(), "value")
        self.outlines.observe(lambda _: self._draw(), "value")

        hint = widgets.HTML(
            "<b>Plan</b>: a need a line, | between alternatives, action: object: part"
        )
        side = widgets.VBox(
            [hint, self.plan, self.use_plan, self.details], layout={"flex": "1 1 22em"}
        )
        super().__init__(
            [
                widgets.HBox([self.photo, self.upload]),
                self.instruction,
                widgets.HBox([self.threshold, self.step, self.outlines]),
                self.status,
                widgets.HBox(
                    [self.picture, side], layout={"flex_flow": "row wrap", "grid_gap": "1em"}
                ),
                self.code,
            ]
        )
        self.add_class("afford-explorer")
        self._plan: Plan | None = None
        self._answer()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """Progress and errors go in the panel; Jupyter would drop a callback's exception."""

        def show(stage: str) -> None:
            self.status.value = f"Working: {stage}…"

        try:
            with stopwatch(show) as seconds:
                yield
            self.status.value = (
                f"Done in {sum(seconds.values()):.1f} s."
                if self.result
                else "Type an instruction and press Enter."
            )
        except Exception as error:
            self.result, self.details.value, self.code.value = None, "", ""
            self.status.value = f"<span style='color:#c00'>{to_html(redact(str(error)))}</span>"
        self._draw()

    def _add_upload(self) -> None:
        if not self.upload.value:
            return
        file = self.upload.value[0]
        content, name = bytes(file["content"]), Path(file["name"])
        # Kept on disk, so that the copied call has a path to name.
        stored = f"{slug(name.stem)}-{content_digest(content)[:8]}.{slug(name.suffix)}"
        path = cache_folder() / "uploads" / stored
        with self._reporting():
            write_atomic(path, content)
        if path.exists():
            others = [option for option in self.photo.options if option[1] != path]
            with self.photo.hold_trait_notifications():
                self.photo.options = [*others, (name.name, path)]
            self.photo.value = path

    def _answer(self, *, replan: bool = False, edit: bool = False) -> None:
        with self._reporting():
            self.result, path, text = None, self.photo.value, self.instruction.value
            if replan:
                self._plan, self._is_edited = None, False
            if path is None:
                raise InputError("Upload a photo to begin.")
            if self._loaded is None or self._loaded[0] != path:
                self._loaded = None
                self._loaded = (path, load_photo(path))
            if edit:
                self._plan, self._is_edited = Plan.parse(self.plan.value), True
            if not text and not edit:
                return
            if self._plan is None:
                self._plan = self.model.plan(text)
                self.plan.value = self._plan.to_text()
            model = self.model.with_settings(threshold=self.threshold.value)
            result = model.predict(self._loaded[1], text, plan=self._plan)
            steps = [
                ("whole plan", -1),
                *((str(s.sub_action), i) for i, s in enumerate(result.steps)),
            ]
            if list(self.step.options) != steps:
                self.step.options, self.step.value = steps, -1
            self.result = result
            self.details.value = result.plan_html() + _regions_html(result)
            plan = f", plan=al.Plan.parse({self._plan.to_text()!r})" if self._is_edited else ""
            self.code.value = (
                f"model.with_settings(threshold={self.threshold.value})"
                f".predict({redact(path)!r}, {text!r}{plan})"
            )

    def _draw(self) -> None:
        if self._loaded is None:
            self.picture.value = b""
            return
        pixels = overlay.shrink(self._loaded[1].pixels, _SIDE)
        if result := self.result:
            pixels = np.asarray(
                result.overlay(None if self.step.value < 0 else self.step.value, _SIDE)
            )
            if self.outlines.value:
                masks = [result.coarse_foreground, *(r.coarse_mask for r in result.rejected[:3])]
                pixels = overlay.with_outlines(pixels, masks, [_CHOSEN] + [_REJECTED] * 3)
        self.picture.value = overlay.encode(pixels)


def _regions_html(result: Prediction) -> str:
    lines = []
    for title, regions in (
        ("Chosen (green)", result.regions),
        ("Rejected (grey)", result.rejected),
    ):
        listed = ", ".join(f"{to_html(r.object)} {r.score:.2f}" for r in regions[:_LISTED])
        more = f" and {len(regions) - _LISTED} more" if len(regions) > _LISTED else ""
        lines.append(f"<div><b>{title}:</b> {listed or 'none'}{more}</div>")
    return "".join(lines)

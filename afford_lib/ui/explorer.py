"""A panel for trying photos, instructions, plans and thresholds."""

from collections.abc import Callable, Iterator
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
from afford_lib.storage.images import Photo, list_photos, load_photo
from afford_lib.storage.markup import to_html
from afford_lib.storage.privacy import redact
from afford_lib.timing import stopwatch
from afford_lib.ui.as_code import as_code
from afford_lib.ui.upload import MAX_BYTES, Upload

_SAMPLE_PHOTOS = "data/sample/scenes/images"
_SIDE = 560
_CHOSEN, _REJECTED = (80, 255, 120), (190, 190, 190)
_LISTED = 5  # regions of each kind
_WHOLE_PLAN = ("whole plan", -1)


def explore(model: WorldAfford, folder: StrPath | None = None) -> "Explorer":
    """The panel, offering the photos in `folder`: by default the sample ones, if they are here."""
    if folder is not None and not Path(folder).expanduser().is_dir():
        raise InputError(f"There is no folder {folder}.")
    return Explorer(model, Path(folder or project_root() / _SAMPLE_PHOTOS).expanduser().absolute())


class Explorer(widgets.VBox):
    """`result` is the prediction on show."""

    def __init__(self, model: WorldAfford, folder: Path) -> None:
        self.model = model
        self.result: Prediction | None = None
        self._loaded: tuple[Path, Photo] | None = None
        # A failure is kept like a plan, so that moving the slider neither hides nor repeats it.
        self._plan: Plan | Exception | None = None
        self._is_edited = self._is_busy = False

        wide = {"width": "auto"}
        choices = [(str(path.relative_to(folder)), path) for path in list_photos(folder)]
        self.photo = widgets.Dropdown(options=choices, description="Photo")
        self.upload = Upload(self.add_photo)
        self.instruction = widgets.Text(
            description="Instruction",
            placeholder="I am thirsty",
            continuous_update=False,
            layout=wide,
        )
        self.threshold = widgets.FloatSlider(
            model.settings.cutoff, min=0, max=1, step=0.01, description="Threshold"
        )
        self.step = widgets.Dropdown(options=[_WHOLE_PLAN], description="Map")
        self.outlines = widgets.Checkbox(True, description="Outlines", indent=False, layout=wide)
        self.plan = widgets.Textarea(rows=5, placeholder="cut with: knife: blade", layout=wide)
        self.use_plan = widgets.Button(description="Use this plan")
        self.plan_again = widgets.Button(description="Plan again")
        self.status, self.details = widgets.HTML(), widgets.HTML()
        self.picture = widgets.Image(format="jpeg", layout={"object_fit": "contain", "margin": "0"})
        self.key = widgets.HTML()
        self.code = widgets.Textarea(rows=3, description="As code", layout=wide)
        super().__init__(self._rows())
        self.add_class("afford-explorer")

        self.photo.observe(lambda _: self._update(self._drop_unedited_plan), "value")
        self.instruction.observe(lambda _: self._update(self._drop_plan), "value")
        self.plan_again.on_click(lambda _: self._update(self._drop_plan))
        self.use_plan.on_click(lambda _: self._update(self._read_plan))
        self.threshold.observe(lambda _: self._update(), "value")
        self.step.observe(lambda _: self._draw(), "value")
        self.outlines.observe(lambda _: self._draw(), "value")
        self._update()

    def __repr__(self) -> str:
        return "Explorer()"

    def add_photo(self, name: str, content: bytes | None) -> None:
        """Show an upload. It is kept on disk, so that the copied call has a path to name."""

        def store() -> None:
            if content is None:
                raise InputError(f"{name} is over {MAX_BYTES // 10**6} MB.")
            stem, suffix = Path(name).stem, Path(name).suffix
            stored = f"{slug(stem)}-{content_digest(content)[:8]}.{slug(suffix)}"
            path = write_atomic(cache_folder() / "uploads" / stored, content)
            self.photo.options = [*(o for o in self.photo.options if o[1] != path), (name, path)]
            self.photo.value = path
            self._drop_unedited_plan()

        self._update(store)

    def _rows(self) -> list[widgets.Widget]:
        def row(*children: widgets.Widget) -> widgets.Widget:
            return widgets.HBox(children, layout={"flex_flow": "row wrap", "grid_gap": "0 1em"})

        hint = widgets.HTML("<b>Plan</b>: a need a line, | between choices, action: object: part")
        side = [hint, self.plan, row(self.use_plan, self.plan_again), self.details]
        return [
            row(self.photo, self.upload),
            self.instruction,
            row(self.threshold, self.step, self.outlines),
            self.status,
            row(
                widgets.VBox([self.picture, self.key], layout={"flex": f"0 1 {_SIDE}px"}),
                widgets.VBox(side, layout={"flex": "1 1 24em"}),
            ),
            self.code,
        ]

    def _drop_plan(self) -> None:
        self._plan, self._is_edited = None, False

    def _drop_unedited_plan(self) -> None:
        if not self._is_edited:  # a reasoner may look at the photo
            self._plan = None

    def _read_plan(self) -> None:
        self._is_edited = True
        with self._keeping_failure():
            self._plan = Plan.parse(self.plan.value)

    @contextmanager
    def _keeping_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._plan = error

    def _update(self, change: Callable[[], None] = lambda: None) -> None:
        """Progress and errors go in the panel; Jupyter would drop a callback's exception."""
        if self._is_busy:  # a control that this update itself has changed
            return
        self._is_busy, self.result = True, None
        try:
            with stopwatch(
                lambda stage: self.status.set_trait("value", f"Working: {stage}…")
            ) as time:
                change()
                prompt = self._answer()
            self.status.value = prompt or f"Done in {sum(time.values()):.1f} s."
        except (Exception, KeyboardInterrupt) as error:
            self.status.value = (  # the theme's own text colour is readable in both themes
                "<div role='alert' style='border-left:4px solid #e53935;padding:4px 8px;"
                f"line-height:1.4'><b>{to_html(redact(str(error) or 'Interrupted.'))}</b></div>"
            )
        finally:
            self._is_busy = False
        self._draw()

    def _answer(self) -> str | None:
        """Set `result`, or say what is still needed."""
        path, text = self.photo.value, self.instruction.value
        if path is None:
            return "There are no photos here. Upload one to begin."
        if self._loaded is None or self._loaded[0] != path:
            self._loaded = None
            self._loaded = (path, load_photo(path))
        if self._plan is None and text:
            self.plan.value = ""
            with self._keeping_failure():
                self._plan = self.model.plan_for(self._loaded[1], text)
                self.plan.value = self._plan.to_text()
        if isinstance(self._plan, Exception):
            raise self._plan
        if not text:
            return "Type an instruction and press Enter."
        model = self.model.with_settings(threshold=self.threshold.value)
        result = model.predict(self._loaded[1], text, plan=self._plan)
        steps = [_WHOLE_PLAN, *((str(s.sub_action), i) for i, s in enumerate(result.steps))]
        if list(self.step.options) != steps:
            self.step.options, self.step.value = steps, -1
        self.result = result
        return None

    def _draw(self) -> None:
        if self._is_busy:
            return
        self.picture.layout.display = None if self._loaded else "none"
        if self._loaded is None or self.result is None:
            self.details.value = self.code.value = self.key.value = ""
        if self._loaded is None:
            return
        path, photo = self._loaded
        if (result := self.result) is None:
            self.picture.value = overlay.encode(overlay.shrink(photo.pixels, _SIDE))
            return
        step = None if self.step.value < 0 else self.step.value
        pixels = np.asarray(result.overlay(step, _SIDE, marks=False))
        if self.outlines.value:
            masks = [result.coarse_foreground, *(r.coarse_mask for r in result.rejected[:3])]
            pixels = overlay.with_outlines(pixels, masks, [_CHOSEN] + [_REJECTED] * 3)
        pixels = overlay.with_marks(pixels, result.marks(step))
        self.picture.value, self.key.value = overlay.encode(pixels), overlay.key_html()
        self.details.value = (
            f"<div style='line-height:1.5'>{result.plan_html()}{_regions(result)}</div>"
        )
        edited = result.plan if self._is_edited else None
        self.code.value = as_code(
            self.model, self.threshold.value, path, result.instruction, edited, step
        )


def _regions(result: Prediction) -> str:
    lines = []
    for title, regions in {
        "Chosen (green)": result.regions,
        "Rejected (grey)": result.rejected,
    }.items():
        listed = ", ".join(f"{to_html(r.object)} {r.score:.2f}" for r in regions[:_LISTED])
        more = f" and {len(regions) - _LISTED} more" if len(regions) > _LISTED else ""
        lines.append(f"<div><b>{title}:</b> {listed or 'none'}{more}</div>")
    return "".join(lines)

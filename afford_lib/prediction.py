"""The answer for one photo and one instruction."""

import html
import io
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image

from afford_lib import overlay
from afford_lib.metrics import min_max
from afford_lib.records import Plan, Region, SubAction, union
from afford_lib.settings import Settings
from afford_lib.storage.files import StrPath, write_atomic, write_json
from afford_lib.storage.images import Photo, resize_map, resize_mask
from afford_lib.storage.markup import to_html
from afford_lib.storage.privacy import redact

FORMAT_VERSION = 1
_VERDICTS = {
    "found": "",
    "absent": "<div><b>Not found:</b> nothing here serves.</div>",
    "not understood": "<div><b>Not understood:</b> say in English what you want to do.</div>",
}


def enlarge(coarse: np.ndarray | None, shape: tuple[int, int]) -> np.ndarray:
    """A coarse map as float32 at the photo's size, from 0 to 1; zero for None."""
    if coarse is None:
        return np.zeros(shape, np.float32)
    heat = resize_map(min_max(coarse) if np.ptp(coarse) else coarse, shape)
    return heat / heat.max() if heat.any() else heat


@dataclass(frozen=True, eq=False)
class StepMap:
    """Where to carry out one sub-action."""

    sub_action: SubAction
    coarse: np.ndarray | None = field(repr=False)  # None if its object was not found
    shape: tuple[int, int] = field(repr=False)

    @property
    def heatmap(self) -> np.ndarray:
        """float32 (H, W) from 0 to 1, made on request."""
        return enlarge(self.coarse, self.shape)

    @cached_property
    def peak(self) -> tuple[int, int] | None:
        """x and y in the upright photo's pixels."""
        if self.coarse is None:
            return None
        y, x = np.unravel_index(self.heatmap.argmax(), self.shape)
        return int(x), int(y)


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    instruction: str
    plan: Plan
    regions: list[Region]  # chosen, best first
    rejected: list[Region]
    steps: list[StepMap]  # one for each of the plan's sub-actions
    unmet: list[tuple[str, ...]]  # the needs for which no object was found
    settings: Settings
    photo: Photo
    coarse: np.ndarray | None  # the aggregated map, before it is enlarged

    @property
    def found(self) -> bool:
        return self.coarse is not None

    @property
    def status(self) -> Literal["found", "absent", "not understood"]:
        """It is "absent" when the instruction was understood, but nothing here serves."""
        is_understood = self.plan.objects or self.plan.refused
        return "found" if self.found else "absent" if is_understood else "not understood"

    @cached_property
    def heatmap(self) -> np.ndarray:
        """float32 (H, W) from 0 to 1, at the upright photo's size; zero if nothing serves."""
        return enlarge(self.coarse, self.photo.shape)

    @cached_property
    def foreground(self) -> np.ndarray:
        """bool (H, W): the paper's full-view mask. Without grounding it is the whole photo."""
        return resize_mask(self.coarse_foreground, self.photo.shape)

    @cached_property
    def mask(self) -> np.ndarray:
        """bool (H, W): the parts to act on, of all the regions."""
        parts = [region.coarse_part for region in self.regions] or [np.zeros((1, 1))]
        size = max(part.shape for part in parts)
        joined = np.max([resize_map(part, size) for part in parts], axis=0)
        return resize_map(joined, self.photo.shape) > 0.5

    @property
    def coarse_foreground(self) -> np.ndarray:
        return union(self.regions) if self.regions else np.zeros((1, 1), bool)

    def overlay(self, step: int | None = None, side: int = 1024) -> Image.Image:
        """The map, or that of `steps[step]`, over the photo at up to `side` pixels."""
        pixels = overlay.shrink(self.photo.pixels, side)
        coarse = self.coarse if step is None else self.steps[step].coarse
        return Image.fromarray(overlay.with_heat(pixels, enlarge(coarse, pixels.shape[:2])))

    def to_dict(self) -> dict[str, Any]:
        def describe(regions: list[Region]) -> list[dict[str, Any]]:
            return [
                {"object": r.object, "score": r.score, "box": r.box, "point": r.point}
                for r in regions
            ]

        content = {
            "format_version": FORMAT_VERSION,
            "instruction": self.instruction,
            "found": self.found,
            "status": self.status,
            "height": self.photo.shape[0],
            "width": self.photo.shape[1],
            "plan": self.plan.to_dict(),
            "unmet": self.unmet,
            "regions": describe(self.regions),
            "rejected": describe(self.rejected),
            "peaks": [asdict(step.sub_action) | {"peak": step.peak} for step in self.steps],
            "settings": self.settings.model_dump(),
        }
        return dict(redact(content))

    def save(self, folder: StrPath, *, overwrite: bool = False) -> Path:
        """Write overlay.png, heatmap.npy and prediction.json into `folder`."""
        folder = Path(folder).expanduser()
        if (folder / "prediction.json").exists() and not overwrite:
            raise FileExistsError(f"{folder} already holds a prediction; pass overwrite=True.")
        raw = io.BytesIO()
        np.save(raw, self.heatmap)
        write_atomic(folder / "heatmap.npy", raw.getvalue())
        write_atomic(folder / "overlay.png", overlay.encode(np.asarray(self.overlay()), "PNG"))
        write_json(folder / "prediction.json", self.to_dict())
        return folder

    def plan_html(self) -> str:
        """The sub-actions as a table, with what became of each."""
        best = {region.object: region.score for region in reversed(self.regions)}
        rows = []
        for step in sorted(self.steps, key=lambda step: step.coarse is None):
            name, is_shown = step.sub_action.object, step.coarse is not None
            outcome = f"{best[name]:.2f}" if name in best else "shown" if is_shown else "not seen"
            rows.append(
                f"<tr style='opacity:{1 if is_shown else 0.7}'>"
                f"<td style='text-align:left'>{to_html(step.sub_action)}</td>"
                f"<td>{outcome}</td></tr>"
            )
        unmet = "".join(f"<div>Unmet: {to_html(' or '.join(need))}</div>" for need in self.unmet)
        verdict = _VERDICTS[self.status]
        if self.plan.refused:
            unmet += f"<div>Refused: {to_html(', '.join(self.plan.refused))}</div>"
        heading = "<tr><th style='text-align:left'>step</th><th>object's score</th></tr>"
        table = f"<table>{heading}{''.join(rows)}</table>" if rows else ""
        return f"{verdict}{table}{unmet}"

    def caption(self) -> str:
        """What the overlay shows, in words."""
        shown = "; ".join(str(step.sub_action) for step in self.steps if step.coarse is not None)
        return f"Heat map for “{self.instruction}”: {shown or 'nothing is lit'}"

    def _repr_html_(self) -> str:
        picture = overlay.data_url(np.asarray(self.overlay(side=512)))
        return (
            "<div style='display:flex;flex-wrap:wrap;gap:1em;align-items:flex-start'>"
            f"<div><img src='{picture}' alt='{html.escape(self.caption())}'>{overlay.key_html()}"
            "</div><div style='max-width:24em'>"
            f"<b>{to_html(self.instruction)}</b>{self.plan_html()}</div></div>"
        )

    def __repr__(self) -> str:
        shown = [str(step.sub_action) for step in self.steps if step.coarse is not None]
        return f"Prediction({self.instruction!r}, status={self.status!r}, shown={shown})"

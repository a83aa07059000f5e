"""The answer for one photo and one instruction."""

import html
import io
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image

from afford_lib import overlay
from afford_lib.depth import lift, read_depth, read_intrinsics
from afford_lib.metrics import min_max
from afford_lib.overlay import Mark
from afford_lib.records import Plan, Region, SubAction, union
from afford_lib.settings import Settings
from afford_lib.storage.files import StrPath, write_atomic, write_json
from afford_lib.storage.images import Photo, resize_map, resize_mask
from afford_lib.storage.markup import to_html
from afford_lib.storage.privacy import redact

FORMAT_VERSION = 1
_FILES = ("prediction.json", "heatmap.npy", "overlay.png", "mask.png", "foreground.png")
_VERDICTS = {
    "found": "",
    "absent": "<div><b>Not found:</b> nothing here serves.</div>",
    "not understood": "<div><b>Not understood:</b> say in English what you want to do.</div>",
    "unreadable": "<div><b>The photo could not be read.</b></div>",
}


def enlarge(coarse: np.ndarray | None, shape: tuple[int, int]) -> np.ndarray:
    """A coarse map as float32 at the photo's size, from 0 to 1; zero for None."""
    if coarse is None:
        return np.zeros(shape, np.float32)
    heat = resize_map(min_max(coarse) if np.ptp(coarse) else coarse, shape)
    return heat / heat.max() if heat.any() else heat


def _on_object(region: Region) -> np.ndarray:
    """Its part, less what spills onto the background; all of it, if it sticks out as a knob may."""
    part = region.part_mask
    return inside if (inside := part & region.mask).any() else part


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
    source: Path | int | None = None  # the photo's file, or else its place among many
    error: str | None = None  # why it is "unreadable"

    @property
    def found(self) -> bool:
        return self.coarse is not None

    @property
    def status(self) -> Literal["found", "absent", "not understood", "unreadable"]:
        """It is "absent" when the instruction was understood, but nothing here serves."""
        if self.error:
            return "unreadable"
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

    def step_of(self, region: Region) -> SubAction:
        """The sub-action to carry out at one of the regions' point."""
        own = [s for s in self.steps if s.sub_action.object == region.object]
        place = np.divide(region.point or (0, 0), self.photo.shape[::-1])[::-1]

        def heat_there(step: StepMap) -> float:
            heat = np.zeros((1, 1)) if step.coarse is None else step.coarse
            return float(heat[tuple((place * heat.shape).astype(int))])

        return max(own, key=heat_there).sub_action if own else SubAction("use", region.object)

    def by_step(self, index: int | None = None) -> list[tuple[Region, SubAction]]:
        """Each region once for each of its steps, or for `steps[index]`, with that step's part."""
        pairs = []
        for region in self.regions:
            own = [s for s in self.steps if s.sub_action.object == region.object]
            if index is None and len(own) < 2:
                pairs.append((region, self.step_of(region)))
            else:
                wanted = (s for s in own if index is None or s is self.steps[index])
                pairs += [(replace(region, heat=s.coarse), s.sub_action) for s in wanted]
        return [(region, step) for region, step in pairs if region.point]

    def points_3d(self, depth: Any, intrinsics: Any) -> np.ndarray:
        """(regions, 3): each point in the camera's frame (x right, y down) and the depth's unit.

        `depth` is at the photo's size: an array, a .npy file or a 16-bit PNG. `intrinsics` are
        (fx, fy, cx, cy). Holes near a point are skipped, and a part with no depth gives NaN.
        """
        values, camera = read_depth(depth, self.photo.shape), read_intrinsics(intrinsics)
        points = [lift(r.point, _on_object(r), values, camera) for r in self.regions]
        return np.array(points).reshape(-1, 3)

    def overlay(self, step: int | None = None, side: int = 1024, marks: bool = True) -> Image.Image:
        """The map, or that of `steps[step]`, over the photo at up to `side` pixels.

        With `marks`, each object gets its point and "action · part".
        """
        pixels = overlay.shrink(self.photo.pixels, side)
        coarse = self.coarse if step is None else self.steps[step].coarse
        pixels = overlay.with_heat(pixels, enlarge(coarse, pixels.shape[:2]))
        return Image.fromarray(overlay.with_marks(pixels, self.marks(step)) if marks else pixels)

    def marks(self, index: int | None = None) -> list[Mark]:
        """Each point, as shares of the photo's width and height, with its label."""
        height, width = self.photo.shape
        return [
            (point[0] / width, point[1] / height, f"{step.action} · {step.part or step.object}")
            for region, step in self.by_step(index)
            if (point := region.point)
        ]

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
        return dict(redact(content | ({"error": self.error} if self.error else {})))

    def save(self, folder: StrPath, *, overwrite: bool = False) -> Path:
        """Write overlay.png, mask.png, foreground.png, heatmap.npy and prediction.json."""
        folder = Path(folder).expanduser()
        if not overwrite and (taken := [name for name in _FILES if (folder / name).exists()]):
            raise FileExistsError(f"{folder} already holds {taken[0]}; pass overwrite=True.")
        raw = io.BytesIO()
        np.save(raw, self.heatmap)
        write_atomic(folder / "heatmap.npy", raw.getvalue())
        write_atomic(folder / "overlay.png", overlay.encode(np.asarray(self.overlay()), "PNG"))
        for name, mask in (("mask.png", self.mask), ("foreground.png", self.foreground)):
            write_atomic(folder / name, overlay.encode(mask * np.uint8(255), "PNG"))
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

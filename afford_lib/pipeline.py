"""WorldAfford: reason, ground, localize."""

import copy
from collections.abc import Iterable, Iterator, Sized
from contextvars import ContextVar
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy import ndimage
from tqdm import tqdm

from afford_lib import stages
from afford_lib.configuration import Configuration
from afford_lib.errors import InputError
from afford_lib.frames import Frame, list_frames, read_batches
from afford_lib.grounding.whole_photo import whole_photo
from afford_lib.localization import aggregation
from afford_lib.prediction import Prediction, StepMap, enlarge
from afford_lib.records import Plan, Region, Regions, SubAction, check_instruction, union
from afford_lib.settings import Settings
from afford_lib.stages import Grounder, Localizer, Reasoner
from afford_lib.storage.files import StrPath
from afford_lib.storage.images import ImageLike, Photo, load_photo, resize_mask
from afford_lib.storage.provenance import is_kit
from afford_lib.timing import stage

_ROLES = ("reasoner", "grounder", "localizer")
# `plan` takes the instruction alone, and a subclass may override it so.
_in_view: ContextVar[Photo | None] = ContextVar("photo in view", default=None)


class WorldAfford:
    """Shows which parts of which objects in a photo serve an instruction.

    `settings` choose the three stages, and any callable of a form in `stages.py` replaces one.
    Each network loads on first use. There is no current image, so calls may come in any order.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        reasoner: Reasoner | None = None,
        grounder: Grounder | None = None,
        localizer: Localizer | None = None,
    ) -> None:
        if not isinstance(settings, Settings | None):
            raise InputError(f"Expected Settings, not {type(settings).__name__}.")
        given = dict(zip(_ROLES, (reasoner, grounder, localizer), strict=True))
        self._assemble(Configuration(settings or Settings(), {}), given)

    def with_settings(self, settings: Settings | None = None, **changes: Any) -> Self:
        """A model with other settings that keeps the replaced stages and the loaded networks."""
        changed = (settings or self.settings).replace(**changes)
        other = copy.copy(self)
        configuration = Configuration(changed, self._configuration.networks)
        other._assemble(configuration, self.replaced_stages())
        return other

    def with_stages(self, **given: Reasoner | Grounder | Localizer | None) -> Self:
        """A model with these stages replaced, or for None restored, that shares the networks."""
        other = copy.copy(self)
        other._assemble(self._configuration, self.replaced_stages() | given)
        return other

    def predict(
        self, image: ImageLike, instruction: str, *, plan: Plan | None = None
    ) -> Prediction:
        """`image` is a path, a PIL image or an RGB array. A `plan` replaces the reasoner's."""
        instruction = check_instruction(instruction)
        photo = load_photo(image)
        plan = self.plan_for(photo, instruction, plan)
        ranked = self.ground(photo, plan)
        result = self.localize(photo, plan, ranked, self.rules.select(ranked, plan, photo))
        return replace(result, source=Path(image)) if isinstance(image, str | PathLike) else result

    def predict_many(
        self,
        photos: StrPath | Iterable[ImageLike],
        instruction: str,
        *,
        plan: Plan | None = None,
        batch_size: int | None = None,
        progress: bool = True,
    ) -> Iterator[Prediction]:
        """One prediction for each photo of a folder or an iterable, lazily and in order.

        One that cannot be read is reported, and gets the status "unreadable".
        """
        instruction, images = check_instruction(instruction), list_frames(photos)
        if batch_size is None:
            batch_size = 1 if self.hardware.device.type == "cpu" else 8  # a CPU gains nothing
        if batch_size < 1:
            raise InputError("batch_size must be at least 1.")
        total = len(images) if isinstance(images, Sized) else None
        answers = self._answer_frames(read_batches(images, batch_size), instruction, plan)
        return iter(tqdm(answers, "photos", total, disable=not progress, mininterval=1))

    def plan(self, instruction: str) -> Plan:
        """The first stage alone (§4.1)."""
        with stage("reasoner"):
            return stages.run_reasoner(
                self.reasoner, check_instruction(instruction), _in_view.get()
            )

    def plan_for(self, photo: Photo, instruction: str, plan: Plan | None = None) -> Plan:
        """What the grounder gets: `plan`, or else the reasoner's with the photo in view."""
        if plan is None:
            token = _in_view.set(photo)
            try:
                plan = self.plan(instruction)
            finally:
                _in_view.reset(token)
        if not isinstance(plan, Plan):
            raise InputError(f"plan must be a Plan, not {type(plan).__name__}; see Plan.parse.")
        return replace(self.rules.revise(plan), instruction=check_instruction(instruction))

    def ground(self, photo: Photo, plan: Plan) -> list[Region]:
        """The second stage short of the threshold (§4.2): every proposed region, best first."""
        with stage("grounder"):
            return stages.run_grounder(self.grounder, photo, plan) if plan.objects else []

    def localize(
        self, photo: Photo, plan: Plan, ranked: list[Region], chosen: list[Region]
    ) -> Prediction:
        """The third stage (§4.3), on the regions `chosen` out of `ranked`."""
        maps, scores, dark = {}, [], _dark_area(plan, ranked, chosen)
        with stage("localizer"):
            for step in plan.steps:
                regions = Regions(step.object, chosen, ranked)
                heat = (
                    stages.run_localizer(self.localizer, photo, step, regions) if regions else None
                )
                if heat is not None:
                    maps[step] = heat * ~resize_mask(dark, heat.shape) if dark.any() else heat
                    scores.append(regions[0].score)
        shown = {step.object for step in maps}
        return Prediction(
            instruction=plan.instruction,
            plan=plan,
            regions=[_with_heat(r, chosen, maps) for r in chosen if r.object in shown],
            rejected=[r for r in ranked if r not in chosen or r.object not in shown],
            steps=[StepMap(step, maps.get(step), photo.shape) for step in plan.sub_actions],
            unmet=[need for need in plan.needs if shown.isdisjoint(need)],
            settings=self.settings,
            photo=photo.without_original(),
            coarse=self.rules.aggregate(list(maps.values()), scores) if maps else None,
        )

    def localize_action(self, image: ImageLike, action: str) -> np.ndarray:
        """The map of an action label on the entire photo, as in the paper's Tables 1 and 3."""
        photo, step = load_photo(image), SubAction(check_instruction(action), "object")
        everything = whole_photo(photo, Plan((step,)))
        heat = stages.run_localizer(self.action_localizer, photo, step, everything)
        return enlarge(heat, photo.shape)

    def segment(self, photo: Photo, point: tuple[float, float]) -> np.ndarray:
        """The piece of SAM's best mask at x and y, from 0 to 1: bool, at SAM's output size."""
        sam = self._configuration.sam()
        logits, quality = sam.decode(sam.embed(photo, self.settings.sam_side), np.array([point]))
        pieces, _ = ndimage.label(mask := logits[quality.argmax()] > 0)
        y, x = (
            (np.multiply(point[::-1], mask.shape)).astype(int).clip(0, np.subtract(mask.shape, 1))
        )
        return pieces == pieces[y, x] if mask[y, x] else mask

    def identities(self, *, action_only: bool = False) -> dict[str, str]:
        """Which weights, or whose callable, answer. It downloads any that are missing."""
        found: dict[str, str] = {}
        for role in ("localizer",) if action_only else ("localizer", "reasoner", "grounder"):
            used: Any = self.action_localizer if action_only else getattr(self, role)
            is_ours = is_kit(used) and hasattr(used, "models")
            found |= used.models() if is_ours else {role: stages.name_of(used)}
        return found | {"device": self.hardware.device.type, "precision": self.hardware.precision}

    @property
    def action_localizer(self) -> Localizer:
        """What `localize_action` asks: a replaced localizer, or else the head on the photo."""
        return self.replaced_stages().get("localizer") or self._configuration.action_localizer()

    def _answer_frames(
        self, batches: Iterator[list[Frame]], instruction: str, plan: Plan | None
    ) -> Iterator[Prediction]:
        for batch in batches:
            if is_kit(self.grounder) and hasattr(self.grounder, "look_ahead"):
                self.grounder.look_ahead([frame.photo for frame in batch if not frame.error])
            for frame in batch:
                if frame.error:
                    result = self.localize(frame.photo, Plan((), instruction=instruction), [], [])
                else:
                    result = self.predict(frame.photo, instruction, plan=plan)
                yield replace(result, source=frame.source, error=frame.error)

    def _assemble(self, configuration: Configuration, given: dict[str, Any]) -> None:
        self._configuration, self.rules = configuration, configuration.rules()
        self.settings, self.hardware = configuration.settings, configuration.hardware
        for role, replacement in given.items():
            if role not in _ROLES:
                raise InputError(f"The stages are reasoner, grounder and localizer, not {role}.")
            if not (replacement is None or callable(replacement)):
                hint = " A trained run goes in Settings(localizer=...)." * (role == "localizer")
                raise InputError(f"{role}= takes a callable, not {replacement!r}.{hint}")
        self._built = {r: getattr(configuration, r)() for r in _ROLES if given.get(r) is None}
        chosen = given | self._built
        self.reasoner: Reasoner = chosen["reasoner"]
        self.grounder: Grounder = chosen["grounder"]
        self.localizer: Localizer = chosen["localizer"]

    def replaced_stages(self) -> dict[str, Any]:
        """The stages that the settings did not choose, those assigned afterwards included."""
        now = {role: getattr(self, role) for role in _ROLES}
        return {role: used for role, used in now.items() if used is not self._built.get(role)}


def _dark_area(plan: Plan, ranked: list[Region], chosen: list[Region]) -> np.ndarray:
    """Where refused objects and landmarks more likely are than not, less the chosen regions."""
    dark = [region for region in ranked if region.object in plan.dark and region.score > 0.5]
    return union(dark) & ~union(chosen) if dark and chosen else np.zeros((1, 1), bool)


def _with_heat(region: Region, chosen: list[Region], maps: dict[SubAction, np.ndarray]) -> Region:
    own = [heat for step, heat in maps.items() if step.object == region.object]
    others = tuple(r for r in chosen if r.object == region.object and r is not region)
    heat = aggregation.strongest(own, [1] * len(own)) if len(own) > 1 else own[0]
    return replace(region, heat=heat, others=others)

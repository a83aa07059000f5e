"""WorldAfford: reason, ground, localize."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from afford_lib.checkpoints import find_checkpoint
from afford_lib.encoders.clip import Clip
from afford_lib.encoders.hardware import Hardware
from afford_lib.encoders.sam import Sam
from afford_lib.encoders.sentences import Sentences
from afford_lib.errors import InputError
from afford_lib.grounding import Grounder
from afford_lib.grounding.score import Classes
from afford_lib.grounding.select import Candidates, rank, select
from afford_lib.images import ImageLike, Photo, load_photo, resize_mask
from afford_lib.localization import Localizer, on_objects
from afford_lib.metrics import min_max
from afford_lib.prediction import Prediction, StepMap, enlarge
from afford_lib.reasoning import Reasoner, vocabulary
from afford_lib.records import Plan, Region, SubAction, check_instruction, union
from afford_lib.settings import Settings
from afford_lib.timing import stage

Part = TypeVar("Part")


class WorldAfford:
    """Shows which parts of which objects in a photo serve an instruction.

    Each network loads on first use. There is no current image, so calls may come in any order.
    """

    def __init__(self, settings: Settings | None = None) -> None:
        if not isinstance(settings, Settings | None):
            raise InputError(f"Expected Settings, not {type(settings).__name__}.")
        self.settings = settings or Settings()
        self.hardware = Hardware.choose(self.settings.device, self.settings.precision)
        self._parts: dict[Hashable, Any] = {}

    def with_settings(self, settings: Settings | None = None, **changes: Any) -> "WorldAfford":
        """A model with other settings that shares this one's loaded networks."""
        other = WorldAfford((settings or self.settings).replace(**changes))
        other._parts = self._parts
        return other

    def predict(
        self, image: ImageLike | Photo, instruction: str, *, plan: Plan | None = None
    ) -> Prediction:
        """`image` is a path, a PIL image or an RGB array. A `plan` replaces the reasoner's."""
        instruction = check_instruction(instruction)
        if not isinstance(plan, Plan | None):
            raise InputError(f"plan must be a Plan, not {type(plan).__name__}; see Plan.parse.")
        photo = image if isinstance(image, Photo) else load_photo(image)
        if plan is None:
            is_needed = self.settings.use_actions or self.settings.use_objects
            plan = self.plan(instruction) if is_needed else Plan(())
        ranked = self.ground(photo, instruction, plan)
        return self.localize(photo, instruction, plan, ranked, select(ranked, plan, self.settings))

    def plan(self, instruction: str) -> Plan:
        """The first stage alone (§4.1)."""
        instruction = check_instruction(instruction)
        predicates = self.settings.predicates
        if self.settings.localizer and not predicates:
            predicates = self.localizer.info.actions
        with stage("reasoner"):
            return self._part(Reasoner, self._sentences).plan(
                instruction, self.settings, predicates
            )

    def ground(self, photo: Photo, instruction: str, plan: Plan) -> list[Region]:
        """The second stage short of the threshold (§4.2): every proposed region, best first."""
        is_empty = self.settings.use_objects and not plan.objects
        if is_empty or self.settings.localizer_input == "entire":
            return []
        return rank(self.candidates(photo, instruction, plan), plan, self.settings)

    def candidates(self, photo: Photo, instruction: str, plan: Plan) -> Candidates:
        """Masks and their similarities, which depend on neither α nor the threshold."""
        settings, grounder = self.settings, Grounder(self._sam, self._clip)
        kinds = {name: vocabulary.kinds(name) for name in plan.objects}
        classes = Classes.among(kinds, [entry.name for entry in vocabulary.entries()])
        masks = grounder.propose(photo, plan, classes, settings)
        if not settings.use_objects:
            classes = Classes.of_instruction(instruction)
        elif settings.selection == "eq3":
            classes = Classes.alone(plan.objects)
        return grounder.score(photo, masks, classes, settings)

    def localize(
        self, photo: Photo, instruction: str, plan: Plan, ranked: list[Region], chosen: list[Region]
    ) -> Prediction:
        """The third stage (§4.3), on the regions `chosen` out of `ranked`."""
        settings = self.settings
        steps = list(plan.sub_actions)
        present = set(plan.objects)
        if settings.use_objects and settings.localizer_input != "entire":
            present = {region.object for region in chosen}
        maps: dict[SubAction, np.ndarray]
        with stage("localizer"):
            if not chosen and settings.localizer_input != "entire":
                maps, total = {}, None
            elif settings.localizer_input == "objects":
                maps, total = self._on_objects(photo, plan, ranked, chosen)
            else:
                maps, total = self._on_photo(photo, plan, chosen)
        return Prediction(
            instruction=instruction,
            plan=plan,
            regions=chosen,
            rejected=[region for region in ranked if region not in chosen],
            steps=[StepMap(step, maps.get(step), photo.shape) for step in steps],
            unmet=[need for need in plan.needs if total is None or not present & set(need)],
            settings=settings,
            photo=photo,
            coarse=total,
        )

    def localize_action(self, image: ImageLike, action: str) -> np.ndarray:
        """The map of an action label on the entire photo, as in the paper's Tables 1 and 3."""
        photo = load_photo(image)
        step = SubAction(check_instruction(action), "object")
        return enlarge(self.localizer.maps(photo.pixels, [step])[0], photo.shape)

    def segment(self, photo: Photo, point: tuple[float, float]) -> np.ndarray:
        """SAM's best mask at x and y, from 0 to 1: bool, at SAM's output size."""
        embedding = self._sam.embed(photo, self.settings.sam_side)
        logits, quality = self._sam.decode(embedding, np.array([point]))
        return logits[quality.argmax()] > 0

    def identities(self, *, action_only: bool = False) -> dict[str, str]:
        """Which weights answer under these settings. It downloads any that are missing."""
        settings, localizer = self.settings, self.localizer
        found = {"localizer": localizer.identity, "backbone": localizer.dino.weights.identity}
        if localizer.info.kind == "text" or not (action_only or settings.llm):
            found["sentence_model"] = self._sentences.weights.identity
        if not action_only and settings.llm:
            found["llm"] = settings.llm
        if not action_only and settings.localizer_input != "entire":
            found |= {"sam": self._sam.weights.identity, "clip": self._clip.identity}
        return found | {"device": self.hardware.device.type, "precision": self.hardware.precision}

    @property
    def localizer(self) -> Localizer:
        path = find_checkpoint(self.settings.localizer)
        arguments = (path, self.settings.backbone, self._sentences, self.hardware)
        return self._part(Localizer, *arguments, version=path.stat().st_mtime_ns)

    def _on_objects(
        self, photo: Photo, plan: Plan, ranked: list[Region], chosen: list[Region]
    ) -> tuple[dict[SubAction, np.ndarray], np.ndarray]:
        steps = []
        for name in dict.fromkeys(region.object for region in chosen):
            own = [step for step in plan.sub_actions if step.object == name]
            steps += own or [SubAction("use", name)]
        queries = {step: self._queries(step, plan) for step in steps}
        asked = [query for group in queries.values() for query in group]
        hints: dict[str | None, np.ndarray] = {}
        if self.settings.selection == "calibrated":  # which has the photo's patches at hand
            grounder = Grounder(self._sam, self._clip)
            names = {name for query in asked for name in (query.object, query.part) if name}
            hints = {name: grounder.resemblance(photo, name) for name in names}
        answers = iter(on_objects.localize(self.localizer, photo, asked, hints, ranked, chosen))
        maps = {step: np.mean([next(answers) for _ in queries[step]], axis=0) for step in steps}
        return maps, np.max(list(maps.values()), axis=0)

    def _on_photo(
        self, photo: Photo, plan: Plan, chosen: list[Region]
    ) -> tuple[dict[SubAction, np.ndarray], np.ndarray | None]:
        """The paper's: one pass, then each action's map scaled, and the maps summed."""
        pixels = photo.pixels
        if self.settings.localizer_input == "masked":
            pixels = pixels * resize_mask(union(chosen), pixels.shape)[..., None]
        steps = plan.sub_actions
        if not steps and (chosen or not self.settings.use_actions):
            steps = (SubAction("use", "object"),)
        if not steps:
            return {}, None
        queries = {step: self._queries(step, plan) for step in steps}
        if self.localizer.info.kind == "locate":  # one channel an action, whatever the object
            queries = {s: [SubAction(q.action, "any") for q in qs] for s, qs in queries.items()}
        asked = list(dict.fromkeys(query for group in queries.values() for query in group))
        scaled = dict(zip(asked, map(min_max, self.localizer.maps(pixels, asked)), strict=True))
        maps = {step: np.mean([scaled[q] for q in queries[step]], axis=0) for step in steps}
        return maps, np.sum(list(scaled.values()), axis=0)

    def _queries(self, step: SubAction, plan: Plan) -> list[SubAction]:
        """What to ask the localizer. With no action to go by, it is asked for all that it has."""
        if self.settings.use_actions and step in plan.sub_actions:
            return [step]
        actions = self.localizer.info.actions or ("use",)
        return [replace(step, action=action, part=None, wording=None) for action in actions]

    @property
    def _sentences(self) -> Sentences:
        return self._part(Sentences, self.settings.sentence_model)

    @property
    def _sam(self) -> Sam:
        return self._part(Sam, self.settings.sam, self.hardware)

    @property
    def _clip(self) -> Clip:
        return self._part(Clip, self.settings.clip, self.hardware)

    def _part(self, build: Callable[..., Part], *arguments: Hashable, version: int = 0) -> Part:
        key = (build, arguments, version)
        if key not in self._parts:
            self._parts[key] = build(*arguments)
        return self._parts[key]

"""From `Settings` to the stages and the rules that join them. No other code reads a mode."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from afford_lib.encoders.clip import Clip
from afford_lib.encoders.hardware import Hardware
from afford_lib.encoders.sam import Sam
from afford_lib.encoders.sentences import Sentences
from afford_lib.grounding import proposals, selection
from afford_lib.grounding.calibrated import CalibratedGrounder
from afford_lib.grounding.eq3 import Eq3Grounder, InstructionGrounder
from afford_lib.grounding.whole_photo import whole_photo
from afford_lib.localization import aggregation
from afford_lib.localization.on_objects import OnObjects
from afford_lib.localization.on_photo import OnPhoto
from afford_lib.localization.trained import TrainedHead
from afford_lib.reasoning import ablation
from afford_lib.reasoning.arcot import Arcot
from afford_lib.reasoning.local import LocalReasoner
from afford_lib.records import Plan, Region
from afford_lib.settings import Settings
from afford_lib.stages import Grounder, Localizer, Reasoner
from afford_lib.storage.checkpoints import find_checkpoint
from afford_lib.storage.files import file_digest

Network = TypeVar("Network")


@dataclass(frozen=True)
class Rules:
    """What happens between the stages."""

    revise: Callable[[Plan], Plan]
    select: Callable[[list[Region], Plan], list[Region]]
    aggregate: aggregation.Aggregate


class Configuration:
    """Builds the stages that `settings` name. Their networks load when they are first used."""

    def __init__(self, settings: Settings, networks: dict[Hashable, Any]) -> None:
        self.settings, self.networks = settings, networks
        self.hardware = Hardware.choose(settings.device, settings.precision)

    @property
    def identity(self) -> str:
        return self.settings.model_dump_json()

    def reasoner(self) -> Reasoner:
        settings = self.settings
        if not (settings.use_actions or settings.use_objects):
            return ablation.no_plan
        predicates = settings.predicates or (settings.localizer and self.head().info.actions) or ()
        if settings.llm:
            return Arcot(settings, tuple(predicates))
        return LocalReasoner(self.sentences(), settings.options_wanted, tuple(predicates))

    def grounder(self) -> Grounder:
        settings, sam, clip = self.settings, self.sam(), self.clip()
        if settings.localizer_input == "entire":
            return whole_photo
        choices: dict[str, proposals.Proposals] = {
            "guided": proposals.Guided(sam, settings.sam_side, clip),
            "grid": proposals.Grid(sam, settings.sam_side, settings.max_masks),
            "automatic": proposals.Automatic(sam),
        }
        propose = choices[settings.proposals]
        if not settings.use_objects:
            return InstructionGrounder(propose, clip)
        kind = Eq3Grounder if settings.selection == "eq3" else CalibratedGrounder
        return kind(propose, clip, settings.temperature)

    def localizer(self) -> Localizer:
        if self.settings.localizer_input != "objects":
            return OnPhoto(self.head(), masked=self.settings.localizer_input == "masked")
        return OnObjects(self.head(), self.clip() if self.clip().has_patches else None)

    def action_localizer(self) -> Localizer:
        return OnPhoto(self.head(), masked=False)

    def rules(self) -> Rules:
        settings = self.settings
        return Rules(
            partial(ablation.keep, actions=settings.use_actions, objects=settings.use_objects),
            partial(selection.above, settings.cutoff)
            if settings.use_objects
            else partial(selection.best, settings.masks_without_objects),
            aggregation.strongest if settings.localizer_input == "objects" else aggregation.summed,
        )

    def head(self) -> TrainedHead:
        path = find_checkpoint(self.settings.localizer)
        arguments = (path, self.settings.backbone, self.sentences(), self.hardware)
        return self._shared(TrainedHead, *arguments, content=file_digest(path))

    def sentences(self) -> Sentences:
        return self._shared(Sentences, self.settings.sentence_model)

    def sam(self) -> Sam:
        return self._shared(Sam, self.settings.sam, self.hardware)

    def clip(self) -> Clip:
        return self._shared(Clip, self.settings.clip, self.hardware)

    def _shared(
        self, build: Callable[..., Network], *arguments: Hashable, content: str = ""
    ) -> Network:
        key = (build, arguments, content)
        if key not in self.networks:
            self.networks[key] = build(*arguments)
        return self.networks[key]

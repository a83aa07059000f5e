"""From `Settings` to the stages and the rules that join them. No other code reads a mode."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from afford_lib.encoders.clip import OpenClip, is_open_clip
from afford_lib.encoders.dino import Dino
from afford_lib.encoders.eyes import Eyes
from afford_lib.encoders.hardware import Hardware
from afford_lib.encoders.sam import Sam
from afford_lib.encoders.sentences import Sentences
from afford_lib.encoders.siglip import Siglip
from afford_lib.errors import ModelError
from afford_lib.grounding import finder, selection
from afford_lib.grounding.eq3 import Eq3Grounder, InstructionGrounder
from afford_lib.grounding.finder import Finder
from afford_lib.grounding.one_pass import OnePass
from afford_lib.grounding.proposals import Automatic, Grid, Guided, Proposals
from afford_lib.grounding.sharper import Sharper
from afford_lib.grounding.whole_photo import whole_photo
from afford_lib.localization import aggregation, trained
from afford_lib.localization.on_parts import OnParts
from afford_lib.localization.on_photo import OnPhoto
from afford_lib.localization.trained import HEADS, TrainedHead
from afford_lib.reasoning import ablation
from afford_lib.reasoning import trained as reader
from afford_lib.reasoning.arcot import Arcot
from afford_lib.reasoning.reading import TrainedReader
from afford_lib.reasoning.trained import TrainedReasoner
from afford_lib.records import Plan, Region
from afford_lib.settings import Settings
from afford_lib.stages import Grounder, Localizer, Reasoner
from afford_lib.storage.checkpoints import Checkpoint, find_checkpoint
from afford_lib.storage.files import StrPath, file_digest
from afford_lib.storage.images import Photo

Network = TypeVar("Network")


@dataclass(frozen=True)
class Rules:
    """What happens between the stages."""

    revise: Callable[[Plan], Plan]
    select: Callable[[list[Region], Plan, Photo], list[Region]]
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
        checkpoint = self.checkpoint(settings.reasoner or reader.SHIPPED, "plans")
        read = self._shared(TrainedReader, checkpoint, self.sentences())
        return TrainedReasoner(read, settings.options_wanted, tuple(predicates))

    def grounder(self) -> Grounder:
        settings = self.settings
        if settings.localizer_input == "entire":
            return whole_photo
        chosen: Grounder
        if not settings.use_objects:
            chosen = InstructionGrounder(self.proposals(), self.clip())
        elif settings.selection == "eq3":
            chosen = Eq3Grounder(self.proposals(), self.clip(), settings.temperature)
        elif is_open_clip(settings.clip):
            raise ModelError(f"The default grounder needs SigLIP; use {settings.clip} with Eq. 3.")
        else:
            chosen = OnePass(
                self.finder(), None if settings.proposals == "guided" else self.proposals()
            )
        return (
            Sharper(chosen, self.sam(), settings.sam_side) if settings.outlines == "sam" else chosen
        )

    def proposals(self) -> Proposals:
        if self.settings.proposals == "guided":
            return Guided(self.finder())
        if self.settings.proposals == "grid":
            return Grid(self.sam(), self.settings.sam_side, self.settings.max_masks)
        return Automatic(self.sam())

    def localizer(self) -> Localizer:
        if self.settings.localizer_input == "objects":
            return OnParts(self.head())
        return OnPhoto(self.head(), masked=self.settings.localizer_input == "masked")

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
        checkpoint = self.checkpoint(self.settings.localizer or trained.SHIPPED, *HEADS)
        eyes = self.eyes(self.settings.backbone or checkpoint.info.backbone, checkpoint.info.beta)
        return self._shared(HEADS[checkpoint.info.kind], checkpoint, eyes, self.sentences())

    def finder(self) -> Finder:
        checkpoint = self.checkpoint(self.settings.grounder or finder.SHIPPED, "objects")
        # `backbone` names a copy of the localizer's, which serves here if it is the same network.
        prints = {info.fingerprints["backbone"] for info in (checkpoint.info, self.head().info)}
        backbone = (len(prints) == 1 and self.settings.backbone) or checkpoint.info.backbone
        return self._shared(Finder, checkpoint, self.eyes(backbone, checkpoint.info.beta))

    def checkpoint(self, run: StrPath, *kinds: str) -> Checkpoint:
        path = find_checkpoint(run)
        return self._shared(Checkpoint, path, kinds, content=file_digest(path))

    def eyes(self, backbone: str, beta: float) -> Eyes:
        """With a model of open_clip set for Eq. 3, the trained heads keep their SigLIP."""
        name = Settings().clip if is_open_clip(self.settings.clip) else self.settings.clip
        siglip = self._shared(Siglip, name, self.hardware)
        return self._shared(Eyes, siglip, self._shared(Dino, backbone, self.hardware), beta)

    def sentences(self) -> Sentences:
        return self._shared(Sentences, self.settings.sentence_model)

    def sam(self) -> Sam:
        return self._shared(Sam, self.settings.sam, self.hardware)

    def clip(self) -> OpenClip | Siglip:
        kind: Any = OpenClip if is_open_clip(self.settings.clip) else Siglip
        return self._shared(kind, self.settings.clip, self.hardware)

    def _shared(
        self, build: Callable[..., Network], *arguments: Hashable, content: str = ""
    ) -> Network:
        key = (build, arguments, content)
        if key not in self.networks:
            self.networks[key] = build(*arguments)
        return self.networks[key]

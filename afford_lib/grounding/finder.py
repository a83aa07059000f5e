"""The trained decoder on its frozen backbones: which objects of a name a photo shows."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from scipy import special

from afford_lib.encoders.eyes import Eyes
from afford_lib.grounding import instances
from afford_lib.grounding.decoder import ObjectDecoder, Reading
from afford_lib.records import Plan
from afford_lib.storage import cache
from afford_lib.storage.checkpoints import Checkpoint
from afford_lib.storage.images import Photo

SHIPPED = Path(__file__).with_name("decoder.safetensors")
Found = list[tuple[float, np.ndarray]]  # a name's objects: the chance of each, and its mask


class Finder:
    def __init__(self, checkpoint: Checkpoint, eyes: Eyes) -> None:
        self.checkpoint, self.eyes = checkpoint, eyes
        self._readings, self._found = cache.Recent[Reading](2), cache.Recent[Found](256)

    @property
    def identity(self) -> str:
        return f"{self.checkpoint.identity} {self.eyes.identity}"

    def models(self) -> dict[str, str]:
        return {
            "grounder": self.checkpoint.identity,
            "clip": self.eyes.siglip.weights.identity,
            "grounder_backbone": self.eyes.dino.weights.identity,
        }

    @cached_property
    def network(self) -> ObjectDecoder:
        self.checkpoint.check_frozen(backbone=self.eyes.dino.weights, clip=self.eyes.siglip.weights)
        return self.checkpoint.build(ObjectDecoder).to(self.eyes.device)

    def find(self, photo: Photo, plan: Plan) -> list[Found]:
        """For each of its objects. "The left one" implies several, so no halves are rejoined."""
        several = {step.object for step in plan.steps if step.which}

        def look(missing: list[tuple[str, bool]]) -> list[Found]:
            self.eyes.siglip.names([name for name, _ in missing])  # new names are encoded together
            return [self.rate(photo, name, rejoin=rejoin) for name, rejoin in missing]

        return self._found.get_each(photo.key, [(n, n not in several) for n in plan.objects], look)

    @torch.no_grad()
    def rate(
        self,
        photo: Photo,
        name: str,
        masks: Sequence[np.ndarray] | None = None,
        rejoin: bool = True,
    ) -> Found:
        """The chance that each mask, by default the decoder's, lies mostly on such an object."""
        network = self.network
        reading = self._readings.get(photo.key, lambda: network.read(self.eyes.see(photo)))
        texts = torch.from_numpy(self.eyes.siglip.names([name])).to(self.eyes.device)
        logits = network.enlarge(reading, network(reading, texts))[0]
        masks = instances.split(reading, logits, rejoin=rejoin) if masks is None else masks
        probed = network.probed(reading, texts)[0]
        facts = (instances.region_facts(reading, texts[0], logits, probed, m) for m in masks)
        chances = (float(special.expit(network.log_odds(own))) for own in facts)
        return list(zip(chances, masks, strict=True))

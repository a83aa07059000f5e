"""A checkpoint of either kind on its frozen backbone, for the localizers to ask."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch

from afford_lib.encoders.dino import Dino
from afford_lib.encoders.hardware import Hardware
from afford_lib.encoders.sentences import Sentences
from afford_lib.errors import InputError, ModelError
from afford_lib.localization.locate import LocateHead
from afford_lib.localization.text_head import TextHead, encode_steps
from afford_lib.metrics import min_max
from afford_lib.records import ANY_ACTION, SubAction
from afford_lib.storage import cache
from afford_lib.storage.checkpoints import CheckpointInfo, load_checkpoint
from afford_lib.storage.files import digest, file_digest
from afford_lib.storage.images import resize_photo


class TrainedHead:
    def __init__(
        self, path: Path, backbone: str | None, sentences: Sentences, hardware: Hardware
    ) -> None:
        self._state, self.info = load_checkpoint(path)
        self._content = file_digest(path)
        self.dino = Dino(backbone or self.info.backbone, hardware)
        self.sentences, self.device = sentences, hardware.device
        self._views = cache.Recent[list[torch.Tensor]](8)
        self._maps = cache.Recent[np.ndarray](256)

    @property
    def identity(self) -> str:
        return f"{self.models()} {self.dino.identity}"

    def models(self) -> dict[str, str]:
        found = {"localizer": self._content, "backbone": self.dino.weights.identity}
        is_text = self.info.kind == "text"
        return found | ({"sentence_model": self.sentences.identity} if is_text else {})

    def queries(self, step: SubAction) -> list[SubAction]:
        """What to ask the network. With no action to go by, it is asked for all that it has."""
        if step.action != ANY_ACTION:
            return [step]
        return [SubAction(action, step.object) for action in self.info.actions or ("use",)]

    @cached_property
    def network(self) -> torch.nn.Module:
        frozen = {"backbone": self.dino.weights, "sentence_model": self.sentences.weights}
        for setting, fingerprint in self.info.fingerprints.items():
            if frozen[setting].fingerprint != fingerprint:
                raise ModelError(
                    f"The localizer needs another {setting} than {frozen[setting].name!r}."
                )
        head = (TextHead if self.info.kind == "text" else LocateHead)(**self.info.architecture)
        head.load_state_dict(self._state)
        return head.eval().to(self.device)

    @torch.no_grad()
    def maps(self, pixels: np.ndarray, steps: Sequence[SubAction]) -> np.ndarray:
        """One non-negative map a step, float32 (steps, h, w), over all of uint8 `pixels`."""
        side, head = self.info.side, self.network
        if self.info.kind == "locate":
            channels = [self.channel(step.action) for step in steps]
            raw = head(self._features(pixels, side, "keys"))[0, channels].cpu().numpy()
            return np.stack([min_max(one) for one in raw])
        if max(pixels.shape) <= side * 0.6:  # enlarging a small crop further only costs time
            side //= 2
        view = (digest(pixels), side)

        def answer(step: SubAction) -> np.ndarray:
            assert isinstance(head, TextHead)
            grids = self._views.get(
                view, lambda: head.project(self._features(pixels, side, "tokens"))
            )
            texts = encode_steps([step], self.sentences).to(self.device)
            return head(grids, texts).exp().mean(dim=0)[0].cpu().numpy()

        return np.stack([self._maps.get((view, s), partial(answer, s)) for s in steps])

    def familiarity(self, step: SubAction) -> float:
        """From 0 to 1: how like the step's object is to one that the head was trained on."""
        if not self.info.objects:
            return 1.0
        nearest = (self.sentences(self.info.objects) @ self.sentences([step.object])[0]).max()
        return float(np.clip((nearest - 0.4) / 0.4, 0, 1))

    def _features(self, pixels: np.ndarray, side: int, kind: str) -> torch.Tensor:
        features = self.dino.cached(resize_photo(pixels, (side, side)), self.info.beta, kind)
        return torch.tensor(features, dtype=torch.float32, device=self.device)[None]

    def check_actions(self, actions: Iterable[str]) -> None:
        for action in actions if self.info.actions else ():
            self.channel(action)

    def channel(self, action: str) -> int:
        known = [name.replace("_", " ").lower() for name in self.info.actions]
        if (spelled := action.replace("_", " ").lower()) not in known:
            raise InputError(f"The localizer knows {', '.join(self.info.actions)}, not {action!r}.")
        return known.index(spelled)


@dataclass(frozen=True)
class OnHead:
    """What the kit's localizers share."""

    head: TrainedHead

    @property
    def info(self) -> CheckpointInfo:
        return self.head.info

    def models(self) -> dict[str, str]:
        return self.head.models()

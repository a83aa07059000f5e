"""From sub-actions to maps of where to act (§4.3)."""

from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch

from afford_lib import cache
from afford_lib.checkpoints import load_checkpoint
from afford_lib.encoders.dino import Dino
from afford_lib.encoders.hardware import Hardware
from afford_lib.encoders.sentences import Sentences
from afford_lib.errors import InputError, ModelError
from afford_lib.files import file_digest
from afford_lib.images import resize_photo
from afford_lib.localization.locate_head import LocateHead
from afford_lib.localization.text_head import TextHead, encode_steps
from afford_lib.metrics import min_max
from afford_lib.records import SubAction


class Localizer:
    """A checkpoint of either kind, on its frozen backbone."""

    def __init__(
        self, path: Path, backbone: str | None, sentences: Sentences, hardware: Hardware
    ) -> None:
        self._state, self.info = load_checkpoint(path)
        self.identity = file_digest(path)
        self.dino = Dino(backbone or self.info.backbone, hardware)
        self.sentences, self.device = sentences, hardware.device
        self._views = cache.Recent[list[torch.Tensor]](8)
        self._maps = cache.Recent[np.ndarray](256)

    @cached_property
    def head(self) -> torch.nn.Module:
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
        side, head = self.info.side, self.head
        if self.info.kind == "locate":
            channels = [self.channel(step.action) for step in steps]
            raw = head(self._features(pixels, side, "keys"))[0, channels].cpu().numpy()
            return np.stack([min_max(one) for one in raw])
        if max(pixels.shape) <= side * 0.6:  # enlarging a small crop further only costs time
            side //= 2
        view = (cache.digest(pixels), side)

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

    def channel(self, action: str) -> int:
        known = [name.replace("_", " ").lower() for name in self.info.actions]
        if (spelled := action.replace("_", " ").lower()) not in known:
            raise InputError(f"The localizer knows {', '.join(self.info.actions)}, not {action!r}.")
        return known.index(spelled)

"""A trained head of any kind on its frozen backbones, for the localizers to ask."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from afford_lib.encoders.eyes import Eyes, Seen, grid_for
from afford_lib.encoders.sentences import Sentences
from afford_lib.errors import InputError
from afford_lib.localization.locate import LocateHead
from afford_lib.localization.part_head import PartHead, Prepared, Query, encode_steps
from afford_lib.localization.text_head import TextHead
from afford_lib.metrics import min_max
from afford_lib.records import ANY_ACTION, SubAction
from afford_lib.storage import cache
from afford_lib.storage.checkpoints import Checkpoint, CheckpointInfo
from afford_lib.storage.files import digest
from afford_lib.storage.images import Photo, resize_photo

SHIPPED = Path(__file__).with_name("head.safetensors")
Window = tuple[float, ...]  # left, top, right, bottom, from 0 to 1
_CLOSE_UP_CELLS = 256


class TrainedHead:
    """`eyes` holds the backbone, at the checkpoint's β."""

    kind: type[torch.nn.Module]
    can_look_closer = False

    def __init__(self, checkpoint: Checkpoint, eyes: Eyes, sentences: Sentences) -> None:
        self.checkpoint, self.info = checkpoint, checkpoint.info
        self.eyes, self.dino, self.sentences = eyes, eyes.dino, sentences
        frozen = {"backbone": self.dino, "clip": eyes.siglip, "sentence_model": sentences}
        self._frozen = {name: frozen[name].weights for name in self.info.fingerprints}  # type: ignore[attr-defined]
        self._maps = cache.Recent[np.ndarray](256)

    @property
    def identity(self) -> str:
        return f"{self.models()} {self.dino.hardware.precision}"

    def models(self) -> dict[str, str]:
        frozen = {name: weights.identity for name, weights in self._frozen.items()}
        return {"localizer": self.checkpoint.identity, **frozen}

    @cached_property
    def network(self) -> Any:
        self.checkpoint.check_frozen(**self._frozen)
        return self.checkpoint.build(self.kind).to(self.eyes.device)

    @torch.no_grad()
    def heat(
        self, photo: Photo, step: SubAction, mask: np.ndarray, window: Window | None = None
    ) -> np.ndarray:
        """A map from 0 to 1, stretched over the photo or its `window`. `mask` is the object's."""
        if step.action == ANY_ACTION and not self.info.actions:
            step = SubAction("use", step.object)
        step = replace(step, which=None)  # which the regions have settled
        key = (photo.key, step, digest(mask), window)
        return self._maps.get(key, lambda: self._answer(photo, step, mask, window))

    def check_actions(self, actions: Iterable[str]) -> None:
        """Raise if it has no map for one of them."""

    def _answer(self, photo: Photo, step: SubAction, mask: np.ndarray, window: Any) -> np.ndarray:
        raise NotImplementedError

    def _squashed(self, photo: Photo, kind: str, side: int) -> torch.Tensor:
        pixels = resize_photo(photo.pixels, (side, side), self.info.resizing)
        features = self.dino.cached(pixels, self.info.beta, kind)
        return torch.tensor(features, dtype=torch.float32, device=self.eyes.device)[None]


class TrainedLocate(TrainedHead):
    """The paper's: one map for each action, whatever the object."""

    kind = LocateHead

    def check_actions(self, actions: Iterable[str]) -> None:
        for action in actions:
            self.channel(action)

    def channel(self, action: str) -> int:
        known = [name.replace("_", " ").lower() for name in self.info.actions]
        if (spelled := action.replace("_", " ").lower()) not in known:
            raise InputError(f"The localizer knows {', '.join(self.info.actions)}, not {action!r}.")
        return known.index(spelled)

    def _answer(self, photo: Photo, step: SubAction, mask: np.ndarray, window: Any) -> np.ndarray:
        actions = self.info.actions if step.action == ANY_ACTION else [step.action]
        channels = [self.channel(action) for action in actions]
        keys = self._squashed(photo, self.info.keys, self.info.side)
        raw = self.network(keys)[0, channels].cpu().numpy()
        return np.mean([min_max(one) for one in raw], axis=0)


class TrainedText(TrainedHead):
    """What `finetune` and `head` made in format 1."""

    kind = TextHead

    def _answer(self, photo: Photo, step: SubAction, mask: np.ndarray, window: Any) -> np.ndarray:
        texts = encode_steps([step], self.sentences).to(self.eyes.device)
        is_small = max(photo.pixels.shape) <= 0.6 * self.info.side  # these get half, as in format 1
        tokens = self._squashed(photo, "tokens", self.info.side // (2 if is_small else 1))
        chances = self.network(tokens, texts).exp().mean(dim=0)[0]
        return (chances / chances.max()).cpu().numpy()


class TrainedParts(TrainedHead):
    kind = PartHead
    can_look_closer = True

    @cached_property
    def _prepared(self) -> cache.Recent[Prepared]:
        return cache.Recent(8)

    def _answer(self, photo: Photo, step: SubAction, mask: np.ndarray, window: Any) -> np.ndarray:
        network = self.network

        def prepare() -> Prepared:
            seen = self.eyes.see(photo)
            return network.prepare(self._close_up(photo, seen, window) if window else seen)

        query = make_query(step, _cut(mask, window) if window else mask, self.eyes, self.sentences)
        query = Query(*(values.to(self.eyes.device) for values in vars(query).values()))
        logits = network(self._prepared.get((photo.key, window), prepare), query)
        return logits.sigmoid().mean(dim=0).cpu().numpy()

    def _close_up(self, photo: Photo, whole: Seen, window: Window) -> Seen:
        """DINO looks again. SigLIP costs three times as much, so its cells are only enlarged."""
        pixels = _cut(photo.pixels, window)
        grid = grid_for(pixels.shape, _CLOSE_UP_CELLS)
        inputs = (self.eyes.identity, photo.key, window, grid)
        arrays = cache.cached(
            "close-ups", inputs, lambda: self.eyes.encode_detail([pixels], grid)[0]
        )
        vectors = _cut(whole.vectors, window).permute(2, 0, 1)[None]
        vectors = functional.interpolate(vectors, grid, mode="bilinear")[0].permute(1, 2, 0)
        return Seen.of(arrays | {"vectors": vectors.cpu().numpy()}, self.eyes.device)


HEADS = {"parts": TrainedParts, "locate": TrainedLocate, "text": TrainedText}


def make_query(step: SubAction, mask: np.ndarray, eyes: Eyes, sentences: Sentences) -> Query:
    names = torch.from_numpy(eyes.siglip.names([step.object, step.part or step.object]))
    names[1] *= step.part is not None
    return Query(encode_steps([step], sentences)[0], names, torch.tensor(mask, dtype=torch.float32))


def _cut(values: Any, window: Window) -> Any:
    left, top, right, bottom = np.multiply(window, tuple(values.shape[1::-1]) * 2)
    rows = slice(int(top), max(round(bottom), int(top) + 1))
    return values[rows, int(left) : max(round(right), int(left) + 1)]


@dataclass(frozen=True)
class OnHead:
    """What the kit's localizers share."""

    head: TrainedHead

    @property
    def checkpoint(self) -> Checkpoint:
        return self.head.checkpoint

    @property
    def info(self) -> CheckpointInfo:
        return self.head.info

    def models(self) -> dict[str, str]:
        return self.head.models()

"""A frozen DINO or DINOv2 backbone with Weighted Context Broadcasting."""

import json
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from afford_lib import cache
from afford_lib.encoders.hardware import Hardware, to_half
from afford_lib.encoders.weights import State, Weights, rename
from afford_lib.errors import ModelError

# DINO v1 is published as a plain ViT; these give its weights DINOv2's names.
_RENAMES = [
    (r"^(vit|dinov2)\.", ""),
    ("layernorm_before", "norm1"),
    ("layernorm_after", "norm2"),
    (r"intermediate\.dense", "mlp.fc1"),
    (r"(\d)\.output\.dense", r"\1.mlp.fc2"),
]
MIXED_LAYERS = 3
STAGE = "dino-1"


def broadcast_context(tokens: Tensor, beta: float) -> Tensor:
    """Mix each of (batch, tokens, width) with the mean token (Eq. 4); beta = 1 changes nothing."""
    return tokens if beta == 1 else torch.lerp(tokens.mean(dim=1, keepdim=True), tokens, beta)


@dataclass(frozen=True)
class Features:
    """Each is float32 (batch, rows, columns, channels), except `entropy`."""

    tokens: Tensor  # the last three blocks' outputs, joined
    keys: Tensor  # the last block's attention keys: LOCATE's descriptor
    attention: Tensor  # the class token's attention in the last block, by head
    entropy: Tensor | None  # (batch, blocks): attention entropy, 1 being uniform


class Dino:
    """`name` is the hub name or folder of a DINO or DINOv2 ViT."""

    def __init__(self, name: str, hardware: Hardware) -> None:
        self.weights, self.hardware = Weights(name, "backbone", ("config.json",)), hardware

    @cached_property
    def config(self) -> dict:
        config: dict = json.loads((self.weights.path.parent / "config.json").read_bytes())
        if config.get("model_type") not in ("vit", "dinov2") or config.get("use_swiglu_ffn"):
            raise ModelError(f"{self.weights.name!r} is not a DINO or DINOv2 ViT-S, -B or -L.")
        return config

    @cached_property
    def _state(self) -> State:
        state = rename(self.weights.load(), _RENAMES)
        return {name: value.to(self.hardware.device) for name, value in state.items()}

    def key(self, *parts: object) -> str:
        return cache.digest(self.weights.identity, self.hardware.precision, *parts)

    def cached(self, pixels: np.ndarray, beta: float, kind: str) -> np.ndarray:
        """One field of `Features` for one (h, w, 3) picture, as float16."""

        def compute() -> cache.Arrays:
            return {kind: to_half(getattr(self.encode(pixels[None], beta), kind)[0])}

        return cache.cached(STAGE, self.key(pixels, float(beta), kind), compute)[kind]

    @torch.no_grad()
    def encode(self, pixels: np.ndarray, beta: float, *, entropy: bool = False) -> Features:
        """`pixels` is uint8 (batch, h, w, 3), with sides that are multiples of the patch."""
        with self.hardware.autocast():
            tokens, grid = self._embed(self.hardware.batch(pixels))
            outputs: list[Tensor] = []
            entropies = []
            for index in range(self.config["num_hidden_layers"]):
                tokens, q, k = self._block(tokens, f"encoder.layer.{index}.", beta)
                outputs = [*outputs[1 - MIXED_LAYERS :], tokens]
                if entropy:
                    spread = torch.special.entr(_attention(q, k)).sum(-1).mean((1, 2))
                    entropies.append(spread / math.log(tokens.shape[1]))
            joined = torch.cat([self._norm(output, "layernorm") for output in outputs], dim=-1)
        keys = k.permute(0, 2, 3, 1).flatten(2)  # dimension × head, as LOCATE orders them
        class_attention = _attention(q[:, :, :1], k)[:, :, 0].mT
        maps = (part[:, 1:].unflatten(1, grid).float() for part in (joined, keys, class_attention))
        return Features(*maps, entropy=torch.stack(entropies, 1) if entropy else None)  # type: ignore[misc]

    def _embed(self, batch: Tensor) -> tuple[Tensor, torch.Size]:
        projection = self._layer("embeddings.patch_embeddings.projection")
        patches = functional.conv2d(batch, *projection, stride=self.config["patch_size"])
        grid, positions = patches.shape[2:], self._state["embeddings.position_embeddings"]
        side = math.isqrt(positions.shape[1] - 1)
        square = positions[:, 1:].mT.unflatten(2, (side, side))
        patches = patches + functional.interpolate(square, grid, mode="bicubic")
        first = (self._state["embeddings.cls_token"] + positions[:, :1]).expand(len(batch), -1, -1)
        return torch.cat([first, patches.flatten(2).mT], dim=1), grid

    def _block(self, tokens: Tensor, name: str, beta: float) -> tuple[Tensor, Tensor, Tensor]:
        normed = self._norm(tokens, name + "norm1")
        q, k, v = (
            self._linear(normed, f"{name}attention.attention.{role}")
            .unflatten(2, (self.config["num_attention_heads"], -1))
            .transpose(1, 2)
            for role in ("query", "key", "value")
        )
        mixed = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        mixed = self._linear(mixed, name + "attention.output.dense")
        tokens = tokens + mixed * self._state.get(name + "layer_scale1.lambda1", 1)
        hidden = functional.gelu(self._linear(self._norm(tokens, name + "norm2"), name + "mlp.fc1"))
        output = broadcast_context(self._linear(hidden, name + "mlp.fc2"), beta)
        return tokens + output * self._state.get(name + "layer_scale2.lambda1", 1), q, k

    def _layer(self, name: str) -> tuple[Tensor, Tensor]:
        return self._state[name + ".weight"], self._state[name + ".bias"]

    def _linear(self, tokens: Tensor, name: str) -> Tensor:
        return functional.linear(tokens, *self._layer(name))

    def _norm(self, tokens: Tensor, name: str) -> Tensor:
        epsilon = self.config["layer_norm_eps"]
        return functional.layer_norm(tokens, tokens.shape[-1:], *self._layer(name), epsilon)


def _attention(q: Tensor, k: Tensor) -> Tensor:
    return (q.float() @ k.float().mT / math.sqrt(q.shape[-1])).softmax(dim=-1)

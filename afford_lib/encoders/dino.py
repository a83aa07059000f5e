"""A frozen DINO or DINOv2 backbone from transformers, with WCB hooked into each block."""

import json
import math
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from afford_lib.encoders.hardware import Hardware, to_half
from afford_lib.encoders.wcb import broadcast_context
from afford_lib.encoders.weights import Weights
from afford_lib.errors import ModelError
from afford_lib.storage import cache
from afford_lib.storage.files import digest

LAST_BLOCKS = (-3, -2, -1)


@dataclass(frozen=True)
class Features:
    """Each is float32 (batch, rows, columns, channels)."""

    tokens: Tensor  # some blocks' outputs, joined
    keys: Tensor  # the last block's attention keys: LOCATE's descriptor
    unbiased_keys: Tensor  # less their layer's bias, which in DINOv2 makes all keys look alike
    attention: Tensor  # the class token's attention in the last block, by head


class Dino:
    """`name` is the hub name or folder of a DINO or DINOv2 ViT."""

    def __init__(self, name: str, hardware: Hardware) -> None:
        self.weights, self.hardware = Weights(name, "backbone", ("config.json",)), hardware

    @cached_property
    def config(self) -> dict:
        config: dict = json.loads((self.weights.path.parent / "config.json").read_bytes())
        if config.get("model_type") not in ("vit", "dinov2"):
            raise ModelError(f"{self.weights.name!r} is not a DINO or DINOv2 ViT.")
        return config

    @property
    def is_v1(self) -> bool:
        return bool(self.config["model_type"] == "vit")

    @cached_property
    def network(self) -> Any:
        # DINO v1 was trained with this ε, which transformers' ViT does not default to.
        v1 = {"add_pooling_layer": False, "layer_norm_eps": 1e-6}
        options = v1 if self.is_v1 else {}
        return self.hardware.place(self.weights.pretrained("AutoModel", **options))

    @property
    def identity(self) -> str:
        return f"{self.weights.identity} {self.hardware.precision}"

    def cached(self, pixels: np.ndarray, beta: float, kind: str) -> np.ndarray:
        """One field of `Features` for one (h, w, 3) picture, as float16."""

        def compute() -> cache.Arrays:
            return {kind: to_half(getattr(self.encode(pixels[None], beta), kind)[0])}

        inputs = (self.identity, digest(pixels), float(beta), kind)
        return cache.cached("DINO features", inputs, compute)[kind]

    @torch.no_grad()
    def encode(
        self, pixels: np.ndarray, beta: float, blocks: tuple[int, ...] = LAST_BLOCKS
    ) -> Features:
        """`pixels` is uint8 (batch, h, w, 3), with sides that are multiples of the patch."""
        outputs, queries, keys = self._run(pixels, beta)
        tokens = torch.cat([self.network.layernorm(outputs[i].float()) for i in blocks], dim=-1)
        biased, bias = keys[-1].float(), _layers(self._blocks[-1])[1].bias.float()
        unbiased = biased - bias.view(biased.shape[1], 1, -1)
        # Dimension × head, as in LOCATE.
        descriptors = (one.permute(0, 2, 3, 1).flatten(2) for one in (biased, unbiased))
        attention = _attention(queries[-1][:, :, :1], keys[-1])[:, :, 0].mT
        grid = [side // self.config["patch_size"] for side in pixels.shape[1:3]]
        return Features(
            *(part[:, 1:].unflatten(1, grid).float() for part in (tokens, *descriptors, attention))
        )

    @torch.no_grad()
    def attention_entropy(self, pixels: np.ndarray, beta: float) -> Tensor:
        """(batch, blocks), 1 being attention that is even over all tokens."""
        _, queries, keys = self._run(pixels, beta)
        spreads = [
            torch.special.entr(_attention(q, k)).sum(-1).mean((1, 2))
            for q, k in zip(queries, keys, strict=True)
        ]
        return torch.stack(spreads, dim=1) / math.log(keys[0].shape[2])

    @property
    def _blocks(self) -> nn.ModuleList:
        return next(m for m in self.network.modules() if isinstance(m, nn.ModuleList))

    def _run(self, pixels: np.ndarray, beta: float) -> tuple[list[Tensor], ...]:
        """Each block's output, and its queries and keys as (batch, heads, tokens, width)."""
        outputs: list[Tensor] = []
        queries: list[Tensor] = []
        keys: list[Tensor] = []

        def by_head(values: Tensor) -> Tensor:
            return values.unflatten(2, (self.config["num_attention_heads"], -1)).transpose(1, 2)

        with ExitStack() as hooks, self.hardware.autocast():
            for block in self._blocks:
                query, key, *_, mlp_end = _layers(block)
                for layer, hook in (
                    (query, lambda _, __, values: queries.append(by_head(values))),
                    (key, lambda _, __, values: keys.append(by_head(values))),
                    (mlp_end, lambda _, __, values: broadcast_context(values, beta)),
                    (block, lambda _, __, values: outputs.append(values)),
                ):
                    hooks.enter_context(layer.register_forward_hook(hook))
            options = {"interpolate_pos_encoding": True} if self.is_v1 else {}
            self.network(self.hardware.batch(pixels).contiguous(), **options)
        return outputs, queries, keys


def _layers(block: nn.Module) -> list[nn.Linear]:
    """To be found by position, since transformers renames them between releases."""
    return [layer for layer in block.modules() if isinstance(layer, nn.Linear)]


def _attention(q: Tensor, k: Tensor) -> Tensor:
    return (q.float() @ k.float().mT / math.sqrt(q.shape[-1])).softmax(dim=-1)

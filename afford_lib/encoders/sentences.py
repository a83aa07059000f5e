"""A small sentence encoder, which the default reasoner and the localizer both read text with."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import torch
from torch import Tensor, nn
from torch.nn import functional

from afford_lib.encoders.hardware import Hardware, to_half
from afford_lib.encoders.known_vectors import KnownVectors
from afford_lib.encoders.weights import Weights
from afford_lib.storage import cache

_SHIPPED = Path(__file__).with_name("sentence_texts.safetensors")
_CPU = Hardware(torch.device("cpu"), "fp32")  # where a sentence takes milliseconds
_MOST_TOKENS = 384


@dataclass(frozen=True)
class Tokens:
    states: Tensor  # (texts, tokens, 2 × width): the middle block's, then the last's; 0 if padding
    spans: list[list[tuple[int, int]]]  # of each token in its text


class Sentences:
    def __init__(self, name: str, hardware: Hardware = _CPU) -> None:
        self.weights = Weights(name, "sentence_model", ("config.json", "tokenizer.json"))
        self.hardware, self._last = hardware, cache.Recent[Tokens](1)

    @cached_property
    def known(self) -> KnownVectors:
        return KnownVectors("sentence vectors", self.weights, _SHIPPED)

    @property
    def identity(self) -> str:
        return f"{self.weights.identity} {self.hardware.precision}"

    @cached_property
    def network(self) -> Any:
        return self.hardware.place(self.weights.pretrained("AutoModel"))

    @cached_property
    def tokenizer(self) -> tokenizers.Tokenizer:
        tokenizer = tokenizers.Tokenizer.from_file(str(self.weights.path.parent / "tokenizer.json"))
        tokenizer.enable_padding(pad_id=(tokenizer.padding or {}).get("pad_id", 0))
        tokenizer.enable_truncation(_MOST_TOKENS)
        return tokenizer

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """Unit vectors, float32 (texts, width)."""
        return self.known.get(texts, self.identity, self._encode)

    def tokens(self, texts: Sequence[str]) -> Tokens:
        """The last answer is kept, since the localizer asks for what the reasoner just read."""
        return self._last.get(tuple(texts), lambda: self._run(texts))

    def adapted(self, states: Tensor, adapters: nn.ModuleList) -> Tensor:
        """`Tokens.states` again, with one of `adapters` before each block above the middle."""
        if not adapters:
            return states
        middle, is_real = states.chunk(2, dim=2)[0], states.any(dim=2)
        upper = self.network.encoder.layer[-self.upper_blocks :]
        blocks = [partial(_after, *pair) for pair in zip(adapters, upper, strict=True)]
        encoder = _with_parts(self.network.encoder, layer=blocks)
        network = _with_parts(self.network, encoder=encoder, embeddings=lambda **_: middle)
        with self.hardware.autocast():
            last = network(is_real.long(), is_real.long()).last_hidden_state
        return torch.cat([middle, last.float() * is_real[..., None]], dim=2)

    @property
    def upper_blocks(self) -> int:
        return (len(self.network.encoder.layer) + 1) // 2

    @torch.no_grad()
    def _run(self, texts: Sequence[str]) -> Tokens:
        encoded, device = self.tokenizer.encode_batch(list(texts)), self.hardware.device
        is_real = torch.tensor([one.attention_mask for one in encoded], device=device)
        numbers = torch.tensor([one.ids for one in encoded], device=device)
        with self.hardware.autocast():
            blocks = self.network(numbers, is_real, output_hidden_states=True).hidden_states
        states = torch.cat([blocks[len(blocks) // 2], blocks[-1]], dim=2) * is_real[..., None]
        return Tokens(
            states.float().cpu(), [one.offsets[: sum(one.attention_mask)] for one in encoded]
        )

    def _encode(self, texts: list[str]) -> np.ndarray:
        return to_half(
            functional.normalize(self.tokens(texts).states.chunk(2, dim=2)[1].sum(dim=1))
        )


def _after(adapter: nn.Module, block: nn.Module, states: Tensor, *rest: Any, **named: Any) -> Any:
    return block(states + adapter(states), *rest, **named)


def _with_parts(module: nn.Module, **parts: object) -> nn.Module:
    """A view of `module`, which stays as it is for other threads."""
    view = copy.copy(module)
    vars(view).update(parts)
    return view

"""A small sentence encoder, for matching instructions to uses and for conditioning the head."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from afford_lib.encoders.hardware import to_half
from afford_lib.encoders.weights import Weights
from afford_lib.storage import cache

_REMEMBERED = 20_000


class Sentences:
    """Runs on the CPU, where a sentence takes milliseconds."""

    def __init__(self, name: str) -> None:
        files = ("config.json", "tokenizer.json", "tokenizer_config.json")
        self.weights = Weights(name, "sentence_model", files)
        self._known: dict[str, np.ndarray] = {}

    @property
    def identity(self) -> str:
        return self.weights.identity

    @cached_property
    def network(self) -> tuple[Any, Any]:
        """The model and its tokenizer."""
        import transformers

        model = self.weights.pretrained("AutoModel")
        return model, transformers.AutoTokenizer.from_pretrained(self.weights.path.parent)

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """Unit vectors, float32 (texts, width)."""
        known = self._known = self._known if len(self._known) < _REMEMBERED else {}
        if new := sorted(set(texts) - known.keys(), key=lambda text: (len(text), text)):
            vectors = cache.cached_rows("sentence vectors", self.identity, new, self._encode, 32)
            known.update(zip(new, vectors.astype(np.float32), strict=True))
        return np.stack([known[text] for text in texts])

    @torch.inference_mode()
    def _encode(self, texts: list[str]) -> np.ndarray:
        model, tokenizer = self.network
        tokens = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        summed = (model(**tokens).last_hidden_state * tokens.attention_mask[..., None]).sum(dim=1)
        return to_half(functional.normalize(summed))

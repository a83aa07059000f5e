"""A small sentence encoder, for matching instructions to uses and for conditioning the head."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from afford_lib import cache
from afford_lib.encoders.hardware import to_half
from afford_lib.encoders.weights import Weights

_REMEMBERED = 20_000


class Sentences:
    """Runs on the CPU, where a sentence takes milliseconds."""

    def __init__(self, name: str) -> None:
        files = ("config.json", "tokenizer.json", "tokenizer_config.json")
        self.weights = Weights(name, "sentence_model", files)
        self._known: dict[str, np.ndarray] = {}

    @cached_property
    def network(self) -> tuple[Any, Any]:
        """The model and its tokenizer."""
        import transformers

        folder = self.weights.path.parent
        transformers.logging.disable_progress_bar()
        model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32)
        return model.eval(), transformers.AutoTokenizer.from_pretrained(folder)

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """Unit vectors, float32 (texts, width)."""
        known = self._known = self._known if len(self._known) < _REMEMBERED else {}
        if new := sorted(set(texts) - known.keys(), key=lambda text: (len(text), text)):
            keys = [cache.digest(self.weights.identity, text) for text in new]
            vectors = cache.cached_rows("sentence-1", keys, new, self._encode, batch_size=32)
            known.update(zip(new, vectors.astype(np.float32), strict=True))
        return np.stack([known[text] for text in texts])

    @torch.inference_mode()
    def _encode(self, texts: list[str]) -> np.ndarray:
        model, tokenizer = self.network
        tokens = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        summed = (model(**tokens).last_hidden_state * tokens.attention_mask[..., None]).sum(dim=1)
        return to_half(functional.normalize(summed))

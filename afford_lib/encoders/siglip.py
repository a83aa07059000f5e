"""SigLIP from transformers: a vector for each patch of a picture, for a crop, or for a text."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import torch
from torch.nn import functional

from afford_lib.encoders.hardware import Hardware, to_half
from afford_lib.encoders.known_vectors import KnownVectors
from afford_lib.encoders.weights import Weights
from afford_lib.storage.images import resize_photo

PATCH = 16
SHARPNESS = 70  # turns its cosines into logits
_SHIPPED = Path(__file__).with_name("siglip_texts.safetensors")
_HALF = (0.5, 0.5, 0.5)


def caption(name: str) -> str:
    return f"a photo of a {name.replace('_', ' ').lower()}."


class Siglip:
    """`name` is the hub name or folder of a SigLIP B/16. Each tower loads when it is first used."""

    def __init__(self, name: str, hardware: Hardware) -> None:
        self.weights = Weights(name, "clip", ("config.json", "tokenizer.json"))
        self.hardware = hardware

    @cached_property
    def known(self) -> KnownVectors:
        """Not made in `__init__`, where its file would count as code that photos' features need."""
        return KnownVectors("SigLIP texts", self.weights, _SHIPPED)

    @property
    def identity(self) -> str:
        return f"{self.weights.identity} {self.hardware.precision}"

    @property
    def weights_identity(self) -> str:
        return self.weights.identity

    @cached_property
    def vision(self) -> Any:
        network = self.weights.pretrained("SiglipVisionModel")
        return self.hardware.place(getattr(network, "vision_model", network))

    @cached_property
    def text(self) -> tuple[Any, tokenizers.Tokenizer]:
        tokenizer = tokenizers.Tokenizer.from_file(str(self.weights.path.parent / "tokenizer.json"))
        is_first_version = tokenizer.token_to_id("</s>") == 1  # which pads with its end token
        tokenizer.enable_padding(length=64, pad_id=1 if is_first_version else 0)
        tokenizer.enable_truncation(64)
        return self.hardware.place(self.weights.pretrained("SiglipTextModel")), tokenizer

    def texts(self, texts: Sequence[str]) -> np.ndarray:
        """Unit vectors, float32 (texts, width)."""
        return self.known.get(texts, self.identity, self._encode_texts)

    def names(self, names: Sequence[str]) -> np.ndarray:
        return self.texts([caption(name) for name in names])

    @torch.inference_mode()
    def encode_crops(self, crops: list[np.ndarray]) -> np.ndarray:
        """Unit vectors, float16 (crops, width), of uint8 (h, w, 3) pictures."""
        size = (self.vision.config.image_size,) * 2
        pixels = np.stack([resize_photo(crop, size) for crop in crops])
        with self.hardware.autocast():
            pooled = self.vision(self.hardware.batch(pixels, _HALF, _HALF)).pooler_output
        return to_half(functional.normalize(pooled.float()))

    @torch.inference_mode()
    def patches(self, pixels: np.ndarray) -> np.ndarray:
        """Unit vectors, float16 (batch, rows, columns, width): each patch pooled as if alone."""
        tower, head = self.vision, self.vision.head
        with self.hardware.autocast():
            batch = self.hardware.batch(pixels, _HALF, _HALF).contiguous()
            tokens = tower.embeddings(batch, interpolate_pos_encoding=True).float()
            tokens = tower.post_layernorm(tower.encoder(tokens).last_hidden_state)
            weight, bias = head.attention.in_proj_weight, head.attention.in_proj_bias
            values = functional.linear(tokens, weight.chunk(3)[2], bias.chunk(3)[2])
            pooled = head.attention.out_proj(values).float()
            vectors = functional.normalize(pooled + head.mlp(head.layernorm(pooled)), dim=-1)
        return to_half(vectors.unflatten(1, [side // PATCH for side in pixels.shape[1:3]]))

    @torch.inference_mode()
    def _encode_texts(self, texts: list[str]) -> np.ndarray:
        tower, tokenizer = self.text
        tokens = torch.tensor([tokenizer.encode(text.lower()).ids for text in texts])
        with self.hardware.autocast():
            vectors = tower(tokens.to(self.hardware.device)).pooler_output
        return to_half(functional.normalize(vectors.float()))

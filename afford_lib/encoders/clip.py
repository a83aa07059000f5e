"""The paper's CLIP, for whole crops and texts: any model of open_clip, or else a SigLIP."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from afford_lib.encoders.hardware import Hardware, to_half
from afford_lib.encoders.weights import Weights
from afford_lib.errors import ModelError
from afford_lib.storage import cache
from afford_lib.storage.images import resize_photo


def is_open_clip(name: str) -> bool:
    return ":" in name[2:] and not Path(name).expanduser().exists()


class OpenClip:
    """`name` is "architecture:tag" or "architecture:file"."""

    def __init__(self, name: str, hardware: Hardware) -> None:
        self.name, self.hardware = name, hardware
        self.architecture, self.pretrained = name.split(":", 1)

    @property
    def identity(self) -> str:
        return f"{self.weights_identity} {self.hardware.precision}"

    @cached_property
    def weights_identity(self) -> str:
        if Path(self.pretrained).is_file():
            return f"{self.architecture}:{Weights(self.pretrained, 'clip').identity}"
        return self.name

    @cached_property
    def network(self) -> Any:
        import open_clip

        try:
            if not self.pretrained:
                raise ValueError("without a pretrained tag the weights would be random")
            network = open_clip.create_model(self.architecture, pretrained=self.pretrained)
        except Exception as error:
            home = open_clip.get_pretrained_cfg(self.architecture, self.pretrained).get(
                "hf_hub", ""
            )
            raise ModelError(
                f"Cannot get the CLIP model {self.name!r} ({type(error).__name__}). Download "
                f"open_clip_model.safetensors of {home.rstrip('/') or 'that model'} elsewhere, "
                f"and pass clip='{self.architecture}:FILE'."
            ) from error
        return network.eval().to(self.hardware.device)

    def texts(self, texts: Sequence[str]) -> np.ndarray:
        """Unit vectors, float32 (texts, width)."""
        vectors = cache.cached_rows("CLIP texts", self.identity, list(texts), self._encode_texts)
        return vectors.astype(np.float32)

    @torch.inference_mode()
    def encode_crops(self, crops: list[np.ndarray]) -> np.ndarray:
        """Unit vectors, float16 (crops, width), of uint8 (h, w, 3) pictures."""
        height, width = np.broadcast_to(self.network.visual.image_size, 2).tolist()
        config = self.network.visual.preprocess_cfg
        pixels = np.stack([resize_photo(crop, (height, width)) for crop in crops])
        with self.hardware.autocast():
            batch = self.hardware.batch(pixels, config["mean"], config["std"])
            return to_half(self.network.encode_image(batch, normalize=True))

    @torch.inference_mode()
    def _encode_texts(self, texts: list[str]) -> np.ndarray:
        import open_clip

        network = self.network
        tokens = open_clip.get_tokenizer(self.architecture)(texts).to(self.hardware.device)
        with self.hardware.autocast():
            return to_half(network.encode_text(tokens, normalize=True))

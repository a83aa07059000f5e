"""Choosing the device and the number format."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from afford_lib.errors import ModelError

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str  # "fp32" or "bf16"

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> "Hardware":
        """CUDA, then MPS, then CPU; bf16 only where it runs natively, as emulation is slower."""
        present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
        if device == "auto":
            device = next((kind for kind in present if present[kind]), "cpu")
        chosen = torch.device(device)
        if not present.get(chosen.type, True):
            raise ModelError(f"device={device!r} was asked for, but PyTorch finds none.")
        if precision == "auto":
            precision = "bf16" if _is_fast_at_bf16(chosen) else "fp32"
        return cls(chosen, precision)

    def place(self, network: torch.nn.Module) -> Any:
        """A frozen `network` on the device. Its matrices are cast once, not by each autocast."""
        for layer in network.modules() if self.precision == "bf16" else ():
            if isinstance(layer, torch.nn.Linear):
                layer.to(torch.bfloat16)
            # Copying the rest frees the mapped file. A large vocabulary is better left in it.
            for weights in layer.parameters(recurse=False):
                if weights.dtype == torch.float32 and len(weights) < 10_000:
                    weights.data = weights.data.clone()
        return network.eval().requires_grad_(False).to(self.device)

    def autocast(self) -> torch.autocast:
        kind = self.device.type
        return torch.autocast(kind, torch.bfloat16, enabled=self.precision == "bf16")

    def batch(
        self,
        pixels: np.ndarray,
        mean: tuple[float, ...] = IMAGENET_MEAN,
        std: tuple[float, ...] = IMAGENET_STD,
    ) -> torch.Tensor:
        """uint8 (batch, h, w, 3) to normalised float32 (batch, 3, h, w) on the device."""
        values = torch.tensor(pixels, device=self.device) / 255
        return ((values - values.new_tensor(mean)) / values.new_tensor(std)).permute(0, 3, 1, 2)


def to_half(values: torch.Tensor) -> np.ndarray:
    """The stored form. Fresh results take it too, so that a cache hit changes nothing."""
    return values.detach().to("cpu", torch.float16).numpy()


def _is_fast_at_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())

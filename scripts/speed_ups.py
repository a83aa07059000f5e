"""What each way of seeing faster costs, given the objects: python scripts/speed_ups.py [DATASET].

Only bf16 is shipped. The heads are not trained again for the others.
"""

import sys
import time

import numpy as np
import torch
from torch.nn import functional

import afford_lib as al
from afford_lib.encoders.siglip import PATCH, Siglip
from afford_lib.storage.images import load_photo, resize_photo


class Smaller(Siglip):
    """It looks at half as many patches, and DINO supplies the detail."""

    @property
    def identity(self) -> str:
        return super().identity + " smaller"

    def patches(self, pixels: np.ndarray) -> np.ndarray:
        grid = [side // PATCH for side in pixels.shape[1:3]]
        size = tuple(PATCH * round(0.7 * length) for length in grid)
        coarse = super().patches(np.stack([resize_photo(one, size) for one in pixels]))
        channels = torch.tensor(coarse).float().permute(0, 3, 1, 2)
        enlarged = functional.normalize(functional.interpolate(channels, grid, mode="bilinear"))
        return enlarged.permute(0, 2, 3, 1).half().numpy()


class Int8(Siglip):
    """Its blocks' matrices, but for the MLPs' second layers, whose inputs have outliers."""

    @property
    def identity(self) -> str:
        return super().identity + " int8"

    def patches(self, pixels: np.ndarray) -> np.ndarray:
        blocks, quantization = self.vision.encoder, torch.ao.quantization
        plain = (n for n, layer in blocks.named_modules() if type(layer) is torch.nn.Linear)
        if chosen := {n: quantization.per_channel_dynamic_qconfig for n in plain if "fc2" not in n}:
            quantization.quantize_dynamic(blocks, chosen, inplace=True)
        return super().patches(pixels)


VARIANTS = {
    "fp32": ("fp32", Siglip),
    "bf16": ("bf16", Siglip),
    "bf16, half the patches": ("bf16", Smaller),
    "fp32, int8 matrices": ("fp32", Int8),
}

dataset, models, seconds = al.load_dataset(sys.argv[1] if sys.argv[1:] else "Scenes/tune"), {}, []
for name, (precision, kind) in VARIANTS.items():
    models[name] = model = al.WorldAfford(al.Settings(precision=precision))
    eyes = model.grounder.finder.eyes
    eyes.siglip = kind(model.settings.clip, model.hardware)
    times = []
    for sample in list(dataset)[:7]:
        pixels, start = load_photo(sample.image).pixels, time.perf_counter()
        eyes.encode(pixels)
        times.append(time.perf_counter() - start)
    seconds.append(round(float(np.median(times)), 2))
table = al.ablate(models, dataset, measures=["hit", "iou"], given="plan")
print(table.assign(**{"seconds to see": seconds}).to_string())

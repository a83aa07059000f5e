"""Looking inside the paper's localizer."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch

from afford_lib import overlay
from afford_lib.datasets import agd20k
from afford_lib.datasets.layouts import find_data
from afford_lib.encoders.dino import Dino
from afford_lib.encoders.hardware import Hardware
from afford_lib.errors import InputError
from afford_lib.localization.trained import OnHead, TrainedHead, TrainedLocate
from afford_lib.metrics import min_max
from afford_lib.pipeline import WorldAfford
from afford_lib.storage.files import StrPath
from afford_lib.storage.images import load_photo, resize_photo

Panels = list[tuple[str, np.ndarray]]


def attention_density(
    dataset: StrPath, betas: Sequence[float], backbone: str, side: int, count: int = 12
) -> pd.DataFrame:
    """Attention entropy (1 is uniform) by β, block and egocentric training photo."""
    paths = [path for paths in _trainset(dataset).egocentric.values() for path in paths]
    spread = paths[:: max(1, len(paths) // count)][:count]
    dino, rows = Dino(backbone, Hardware.choose()), []
    for photo, path in enumerate(spread):
        for beta in betas:
            entropy = dino.attention_entropy(_squashed(path, side)[None], beta)
            rows += [
                (beta, photo, block + 1, value) for block, value in enumerate(entropy[0].tolist())
            ]
    return pd.DataFrame(rows, columns=["beta", "photo", "block", "entropy"])


def saliency(model: WorldAfford, dataset: StrPath) -> Panels:
    """Each head's class-token attention, above its mean, on one egocentric training photo."""
    trained = _head(model)
    info = trained.info
    pixels = _squashed(next(iter(_trainset(dataset).egocentric.values()))[0], info.side)
    attention = trained.dino.cached(pixels, info.beta, "attention").astype(np.float32)
    heads = enumerate(np.moveaxis(attention, -1, 0))
    return [
        (f"head {index}", overlay.with_heat(pixels, head > head.mean())) for index, head in heads
    ]


@torch.no_grad()
def prototypes(model: WorldAfford, dataset: StrPath, count: int = 2) -> Panels:
    """For `count` actions: an exocentric photo's active patches, and the three prototypes."""
    from afford_lib.training.recipes import WeakRecipe
    from afford_lib.training.weak import Epoch, descriptors, read_batch

    localizer, panels = _head(model), []
    info = localizer.info
    if not isinstance(localizer, TrainedLocate):
        raise InputError("Only the paper's localizer has prototypes.")
    recipe = WeakRecipe(**info.training)
    samples = Epoch(_trainset(dataset), recipe, None, epoch=0)
    one_an_action = {pairing[0]: index for index, (pairing, _) in enumerate(samples.firsts)}
    for index in list(one_an_action.values())[:count]:
        paths, action, _ = samples.choose(index)
        pixels = np.stack([_squashed(path, info.side) for path in paths])
        views = descriptors(localizer.dino, pixels, info.beta, info.keys)[None]
        label = torch.tensor([localizer.channel(action)], device=views.device)
        selection = read_batch(
            localizer.network, views, label, recipe.saliency_heads, localizer.dino.hardware
        )[3]
        grid, scores = views.shape[2:4], selection.scores[0]
        active = selection.active[0, 0].reshape(grid).cpu().numpy()
        panels.append((f"{action}: exocentric patches", overlay.with_heat(pixels[0], active)))
        for number, similarity in enumerate(
            selection.similarity[0].unflatten(1, grid).cpu().numpy()
        ):
            is_used = bool(selection.valid[0]) and number == scores.argmax()
            title = f"prototype {number + 1}: {scores[number]:.2f}" + (", used" if is_used else "")
            panels.append((title, overlay.with_heat(pixels[-1], min_max(similarity) ** 2)))
    return panels


def _head(model: WorldAfford) -> TrainedHead:
    if not isinstance(model.localizer, OnHead):
        raise InputError("This looks inside the kit's own localizer, which has been replaced.")
    return model.localizer.head


def _trainset(dataset: StrPath) -> agd20k.WeakPhotos:
    return agd20k.read_trainset(agd20k.find_setting(find_data(dataset)) or find_data(dataset))


def _squashed(path: StrPath, side: int) -> np.ndarray:
    return resize_photo(load_photo(path).pixels, (side, side), "bilinear")

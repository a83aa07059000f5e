"""Looking inside the paper's localizer."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import torch

from afford_lib import overlay
from afford_lib.datasets import agd20k
from afford_lib.datasets.layouts import find_data
from afford_lib.encoders.dino import Dino
from afford_lib.encoders.hardware import Hardware
from afford_lib.errors import InputError
from afford_lib.localization.locate import LocateHead
from afford_lib.localization.on_photo import OnPhoto
from afford_lib.localization.trained import TrainedLocate
from afford_lib.metrics import min_max
from afford_lib.pipeline import WorldAfford
from afford_lib.storage.files import StrPath
from afford_lib.storage.images import ImageLike, load_photo, resize_photo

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


def class_attention(model: WorldAfford, photo: ImageLike) -> np.ndarray:
    """The class token's attention in the last block, at the model's β: (heads, rows, columns)."""
    trained = _head(model)
    pixels = _squashed(photo, trained.info.side)
    return np.moveaxis(trained.dino.cached(pixels, trained.info.beta, "attention"), -1, 0)


def untrained(model: WorldAfford) -> Callable[[ImageLike, str], np.ndarray]:
    """`localize_action` with the weights that the model's training began from."""
    trained = _head(model)
    fresh = TrainedLocate(trained.checkpoint, trained.eyes, trained.sentences)
    with torch.random.fork_rng([]):
        torch.manual_seed(trained.info.training["seed"])
        fresh.network = LocateHead(**trained.info.architecture).eval().to(trained.eyes.device)
    return model.with_stages(localizer=OnPhoto(fresh, masked=False)).localize_action


@torch.no_grad()
def prototypes(model: WorldAfford, dataset: StrPath, count: int = 2) -> Panels:
    """For `count` actions: an exocentric photo's active patches, and the three prototypes."""
    from afford_lib.training.recipes import WeakRecipe
    from afford_lib.training.weak import Epoch, descriptors, read_batch

    localizer, panels = _head(model), []
    info = localizer.info
    recipe = WeakRecipe(**info.training)
    samples = Epoch(_trainset(dataset), recipe, None, epoch=0)
    one_an_action = {pairing[0]: index for index, (pairing, _) in enumerate(samples.firsts)}
    for index in [one_an_action[a] for a in info.actions if a in one_an_action][:count]:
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


def _head(model: WorldAfford) -> TrainedLocate:
    if not isinstance(head := getattr(model.localizer, "head", None), TrainedLocate):
        raise InputError("This looks inside the paper's localizer, and the model has another.")
    return head


def _trainset(dataset: StrPath) -> agd20k.WeakPhotos:
    return agd20k.read_trainset(agd20k.find_setting(find_data(dataset)) or find_data(dataset))


def _squashed(path: ImageLike, side: int) -> np.ndarray:
    return resize_photo(load_photo(path).pixels, (side, side), "bilinear")

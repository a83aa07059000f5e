"""The paper's training: three exocentric photos and one egocentric, labelled only by action."""

from pathlib import Path
from typing import Any, Final, Literal

import lightning
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from afford_lib.datasets.agd20k import WeakPhotos
from afford_lib.datasets.samples import photo_hashes
from afford_lib.encoders.dino import Dino
from afford_lib.encoders.hardware import Hardware, to_half
from afford_lib.errors import InputError
from afford_lib.localization.locate import LocateHead
from afford_lib.storage.cache import Arrays
from afford_lib.storage.checkpoints import CheckpointInfo
from afford_lib.storage.files import digest
from afford_lib.storage.images import load_photo, resize_photo
from afford_lib.storage.privacy import redact
from afford_lib.training import part_select
from afford_lib.training.feature_store import FeatureStore
from afford_lib.training.fitting import EPOCH_MEANS, Job
from afford_lib.training.recipes import WeakRecipe

EXOCENTRIC = 3
LOSS_WEIGHTS = {"exocentric": 1, "egocentric": 1, "prototype": 1, "concentration": 0.07}
RESIZING: Final = "bilinear"


def keys_of(dino: Dino) -> Literal["keys", "unbiased_keys"]:
    return "keys" if dino.is_v1 else "unbiased_keys"


def descriptors(dino: Dino, pixels: np.ndarray, beta: float, keys: str) -> torch.Tensor:
    """`keys`, then the class token's attention by head: (batch, rows, columns, width + heads)."""
    features = dino.encode(pixels, beta)
    return torch.cat([getattr(features, keys), features.attention], dim=-1)


def augmented(pixels: np.ndarray, side: int, rng: np.random.Generator) -> np.ndarray:
    """Short side to 256, a random 224 crop and a random flip, scaled to `side`."""
    crop = max(1, round(min(pixels.shape[:2]) * 224 / 256))
    top, left = (rng.integers(length - crop + 1) for length in pixels.shape[:2])
    view = resize_photo(pixels[top : top + crop, left : left + crop], (side, side), RESIZING)
    return view[:, ::-1].copy() if rng.random() < 0.5 else view


class Stored:
    """The descriptors of some views of each photo. All seeds share them."""

    def __init__(self, paths: list[Path], dino: Dino, recipe: WeakRecipe) -> None:
        def encode(view: np.ndarray) -> Arrays:
            found = descriptors(dino, view[None], recipe.beta, keys_of(dino))
            return {"descriptors": to_half(found[0])}

        self.store, self.keys = FeatureStore((dino.identity, recipe.beta), encode), {}
        for path in tqdm(paths, "features", delay=3, mininterval=5):
            pixels = load_photo(path).pixels
            rng = np.random.default_rng(int(digest(pixels)[:8], 16))
            views = (augmented(pixels, recipe.side, rng) for _ in range(recipe.views))
            self.keys[path] = [self.store.add(view) for view in views]

    def draw(self, path: Path, rng: np.random.Generator) -> np.ndarray:
        return self.store[self.keys[path][rng.integers(len(self.keys[path]))]]["descriptors"]


def build(photos: WeakPhotos, recipe: WeakRecipe) -> Job:
    dino = Dino(recipe.backbone, Hardware.choose(recipe.device, recipe.precision))
    patch, heads = dino.config["patch_size"], dino.config["num_attention_heads"]
    if recipe.side % patch:
        raise InputError(f"side={recipe.side} is not a multiple of the backbone's patch, {patch}.")
    if not set(recipe.saliency_heads) <= set(range(heads)):
        raise InputError(f"saliency_heads must be from 0 to {heads - 1}.")
    info = CheckpointInfo(
        kind="locate",
        architecture={"width": dino.config["hidden_size"], "actions": len(photos.actions)},
        beta=recipe.beta,
        side=recipe.side,
        resizing=RESIZING,
        keys=keys_of(dino),
        backbone=redact(recipe.backbone),
        fingerprints={"backbone": dino.weights.fingerprint},
        actions=photos.actions,
        photo_hashes=photo_hashes(photos.paths),
        training=redact(recipe.model_dump()),
    )
    torch.manual_seed(recipe.seed)
    module = WeakModule(LocateHead(**info.architecture), recipe)
    return Job(module, WeakData(photos, recipe, dino), info)


class Epoch(Dataset):
    """One epoch's samples. Each is a function of the seed, the epoch and its index."""

    def __init__(
        self, photos: WeakPhotos, recipe: WeakRecipe, store: Stored | None, epoch: int
    ) -> None:
        self.photos, self.recipe, self.store, self.epoch = photos, recipe, store, epoch
        self.actions = photos.actions
        firsts = [(pairing, path) for pairing, paths in photos.exocentric.items() for path in paths]
        order = np.random.default_rng((recipe.seed, epoch)).permutation(len(firsts))
        self.firsts = [firsts[index] for index in order[: recipe.samples_per_epoch]]

    def __len__(self) -> int:
        return len(self.firsts)

    def choose(self, index: int) -> tuple[list[Path], str, np.random.Generator]:
        """A sample's photos, the egocentric one last, and its action."""
        rng = np.random.default_rng((self.recipe.seed, self.epoch, index))
        pairing, first = self.firsts[index]
        exocentric, egocentric = self.photos.exocentric[pairing], self.photos.egocentric[pairing]
        drawn = rng.choice(len(exocentric), EXOCENTRIC, replace=len(exocentric) < EXOCENTRIC)
        others = [exocentric[i] for i in drawn if exocentric[i] != first] + [first] * EXOCENTRIC
        paths = [first, *others[: EXOCENTRIC - 1], egocentric[rng.integers(len(egocentric))]]
        return paths, pairing[0], rng

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        paths, action, rng = self.choose(index)
        views = [
            self.store.draw(path, rng)
            if self.store
            else augmented(load_photo(path).pixels, self.recipe.side, rng)
            for path in paths
        ]
        return np.stack(views), self.actions.index(action)


class WeakData(lightning.LightningDataModule):
    def __init__(self, photos: WeakPhotos, recipe: WeakRecipe, dino: Dino) -> None:
        super().__init__()
        self.photos, self.recipe, self.store = photos, recipe, None
        if recipe.features == "cached":
            self.store = Stored(photos.paths, dino, recipe)

    def train_dataloader(self) -> DataLoader:
        recipe, epoch = self.recipe, self.trainer.current_epoch if self.trainer else 0
        samples = Epoch(self.photos, recipe, self.store, epoch)
        return DataLoader(samples, recipe.batch_size // recipe.devices, num_workers=recipe.workers)


def read_batch(
    head: nn.Module,
    views: Tensor,
    labels: Tensor,
    saliency_heads: tuple[int, ...],
    hardware: Hardware,
) -> tuple[Tensor, Tensor, Tensor, part_select.Selection]:
    """Exocentric maps, egocentric maps, egocentric keys and PartSelect's choice.

    `views` is (batch, 4, rows, columns, channels) from `descriptors`, the egocentric one last.
    """
    assert isinstance(head, LocateHead)
    width, rows = head.classify.in_channels, torch.arange(len(labels), device=labels.device)
    exo_keys, ego_keys = views[:, :-1, ..., :width].float(), views[:, -1, ..., :width].float()
    with hardware.autocast():
        exo_maps, ego_maps = head(exo_keys.flatten(0, 1), exocentric=True), head(ego_keys)
    exo_maps = exo_maps.float().unflatten(0, (-1, EXOCENTRIC))
    attention = views[:, -1, ..., width:].flatten(1, 2).mT[:, list(saliency_heads)].float()
    selection = part_select.select_part(
        exo_keys.flatten(2, 3),
        exo_maps[rows, :, labels].flatten(2),
        ego_keys.flatten(1, 2),
        part_select.salient_patches(attention),
    )
    return exo_maps, ego_maps.float(), ego_keys.flatten(1, 2), selection


class WeakModule(lightning.LightningModule):
    def __init__(self, head: LocateHead, recipe: WeakRecipe) -> None:
        super().__init__()
        self.head, self.recipe = head, recipe

    def on_fit_start(self) -> None:
        self.dino = Dino(
            self.recipe.backbone, Hardware.choose(str(self.device), self.recipe.precision)
        )

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        views, labels = batch
        if self.recipe.features == "live":
            photos, kind = views.cpu().numpy(), keys_of(self.dino)
            views = torch.stack([descriptors(self.dino, p, self.recipe.beta, kind) for p in photos])
        heads, hardware = self.recipe.saliency_heads, self.dino.hardware
        exo, ego, keys, selection = read_batch(self.head, views, labels, heads, hardware)
        pooled = exo.amax(dim=(3, 4)) if self.recipe.pooling == "max" else exo.mean(dim=(3, 4))
        true_map = ego[torch.arange(len(labels), device=labels.device), labels].flatten(1)
        losses = {
            "exocentric": functional.cross_entropy(
                pooled.mT, labels[:, None].expand(-1, EXOCENTRIC)
            ),
            "egocentric": functional.cross_entropy(ego.mean(dim=(2, 3)), labels),
            "prototype": part_select.prototype_loss(keys, true_map, selection),
            "concentration": part_select.concentration_loss(ego),
        }
        weights = LOSS_WEIGHTS | dict.fromkeys(self.recipe.losses_off, 0)
        if self.current_epoch == 0:  # the exocentric maps mean nothing yet
            weights["prototype"] = 0
        loss = torch.stack([weights[name] * losses[name] for name in losses]).sum()
        share = selection.valid.float().mean()
        self.log_dict({"loss": loss, **losses, "with_prototype": share}, **EPOCH_MEANS)
        return loss

    def configure_optimizers(self) -> Any:
        groups: dict[int, list[Tensor]] = {}
        for name, layer in self.head.named_modules():
            is_fast = isinstance(layer, nn.Linear) or name == "classify"
            for kind, weights in layer.named_parameters(recurse=False):
                factor = (10 if is_fast else 1) * (2 if kind == "bias" else 1)
                groups.setdefault(factor, []).append(weights)
        rate = self.recipe.learning_rate
        optimizer = torch.optim.SGD(
            [{"params": weights, "lr": rate * factor} for factor, weights in groups.items()],
            momentum=0.9,
            nesterov=True,
            weight_decay=5e-4,
        )
        return [optimizer], [
            torch.optim.lr_scheduler.StepLR(optimizer, self.recipe.decay_every, 0.1)
        ]

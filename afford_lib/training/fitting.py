"""Building a training job's module and data, and fitting it. DDP runs this file as a program."""

import json
import logging
import sys
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import lightning
import pandas as pd
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from pydantic import TypeAdapter

from afford_lib import checkpoints
from afford_lib.checkpoints import CheckpointInfo
from afford_lib.datasets import Dataset, Sample
from afford_lib.datasets.agd20k import WeakPhotos, read_trainset
from afford_lib.datasets.samples import photo_facts
from afford_lib.encoders.dino import MIXED_LAYERS, Dino
from afford_lib.encoders.hardware import Hardware
from afford_lib.encoders.sentences import Sentences
from afford_lib.errors import InputError
from afford_lib.localization.locate_head import LocateHead
from afford_lib.localization.text_head import SIDE, WIDTH, TextHead
from afford_lib.privacy import redact
from afford_lib.tables import write_csv
from afford_lib.training.logged import LoggedModule
from afford_lib.training.recipes import HeadRecipe, Recipe, WeakRecipe
from afford_lib.training.supervised import HeadData, HeadModule
from afford_lib.training.weak import WeakData, WeakModule

RESUME_FILE = "resume.ckpt"
Job = tuple[LoggedModule, lightning.LightningDataModule, CheckpointInfo]


def build(data: WeakPhotos | Dataset, recipe: Recipe) -> Job:
    dino = Dino(recipe.backbone, Hardware.choose(recipe.device, recipe.precision))
    torch.manual_seed(recipe.seed)
    if isinstance(recipe, WeakRecipe) and isinstance(data, WeakPhotos):
        return _build_weak(data, recipe, dino)
    assert isinstance(recipe, HeadRecipe) and isinstance(data, Dataset)
    return _build_supervised(data, recipe, dino)


def fit(data: WeakPhotos | Dataset, recipe: Recipe, folder: Path) -> None:
    """Train, or go on from the last whole epoch, and leave weights and curves in `folder`."""
    module, loaders, info = build(data, recipe)
    resume = folder / RESUME_FILE
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")  # advice on workers and folders
        trainer = lightning.Trainer(
            accelerator=Hardware.choose(recipe.device).device.type,
            devices=recipe.devices,
            strategy="ddp" if recipe.devices > 1 else "auto",
            plugins=[LightningEnvironment()],  # or inside a Slurm job it waits for other tasks
            max_epochs=recipe.epochs,
            reload_dataloaders_every_n_epochs=1,
            callbacks=[_SaveEachEpoch(resume)],
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(module, loaders, ckpt_path=resume if zipfile.is_zipfile(resume) else None)
    if trainer.is_global_zero:
        state = module.head.state_dict()
        if info.kind == "text":  # half the size, for the head that ships
            state = {name: value.half() for name, value in state.items()}
        checkpoints.save_checkpoint(folder / checkpoints.WEIGHTS_FILE, state, info)
        write_csv(folder / "curves.csv", pd.DataFrame(module.curves))


class _SaveEachEpoch(lightning.pytorch.callbacks.Checkpoint):
    """Saves under another name first, so that a kill cannot cut the only checkpoint in half."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def on_train_epoch_end(self, trainer: lightning.Trainer, _: Any) -> None:
        partial = self.path.with_suffix(".partial")
        trainer.save_checkpoint(partial, weights_only=False)
        if trainer.is_global_zero:
            partial.replace(self.path)


def _hashes(paths: Sequence[Path]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(photo_facts(path)[1] for path in paths))


def _build_weak(photos: WeakPhotos, recipe: WeakRecipe, dino: Dino) -> Job:
    patch, heads = dino.config["patch_size"], dino.config["num_attention_heads"]
    if recipe.side % patch:
        raise InputError(f"side={recipe.side} is not a multiple of the backbone's patch, {patch}.")
    if not set(recipe.saliency_heads) <= set(range(heads)):
        raise InputError(f"saliency_heads must be from 0 to {heads - 1}.")
    architecture = {"width": dino.config["hidden_size"], "actions": len(photos.actions)}
    module = WeakModule(LocateHead(**architecture), recipe)
    info = CheckpointInfo(
        kind="locate",
        architecture=architecture,
        beta=recipe.beta,
        side=recipe.side,
        backbone=redact(recipe.backbone),
        fingerprints={"backbone": dino.weights.fingerprint},
        actions=photos.actions,
        photo_hashes=_hashes(photos.paths),
        training=redact(recipe.model_dump()),
    )
    return module, WeakData(photos, recipe, dino), info


def _build_supervised(dataset: Dataset, recipe: HeadRecipe, dino: Dino) -> Job:
    sentences = Sentences(recipe.sentence_model)
    frozen = {"backbone": dino.weights.fingerprint, "sentence_model": sentences.weights.fingerprint}
    architecture = {
        "token_width": MIXED_LAYERS * dino.config["hidden_size"],
        "text_width": sentences(["handle"]).shape[1],
        "width": WIDTH,
        "members": recipe.members,
    }
    torch.manual_seed(recipe.seed)  # again: loading a network may have drawn numbers
    head = TextHead(**architecture)
    objects = {name for sample in dataset for name in sample.objects}
    hashes = _hashes([sample.image for sample in dataset])
    if recipe.start_path:
        state, base = checkpoints.load_checkpoint(recipe.start_path)
        if (base.architecture, base.fingerprints) != (architecture, frozen):
            raise InputError(
                f"start_from={recipe.start_from!r} is not a text head with these members, "
                "this backbone and this sentence model."
            )
        head.load_state_dict(state)
        objects, hashes = objects | set(base.objects), (*base.photo_hashes, *hashes)
    data = HeadData(dataset, recipe, dino, sentences)
    info = CheckpointInfo(
        kind="text",
        architecture=architecture,
        beta=recipe.beta,
        side=SIDE,
        backbone=redact(recipe.backbone),
        fingerprints=frozen,
        objects=tuple(sorted(objects)),
        photo_hashes=hashes,
        training=redact(recipe.model_dump()),
    )
    return HeadModule(head, recipe, data.steps_per_epoch), data, info


def _main(job_file: str) -> None:
    job = json.loads(Path(job_file).read_bytes())
    folder = Path(job["folder"])
    if "trainset" in job:
        fit(read_trainset(Path(job["trainset"])), WeakRecipe(**job["recipe"]), folder)
    else:
        samples = TypeAdapter(list[Sample]).validate_python(job["samples"])
        fit(Dataset("training", samples), HeadRecipe(**job["recipe"]), folder)


if __name__ == "__main__":
    _main(sys.argv[1])

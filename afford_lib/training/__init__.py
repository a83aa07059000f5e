"""Training a localizer into a run folder."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from afford_lib import cache, runs
from afford_lib.checkpoints import WEIGHTS_FILE
from afford_lib.datasets import Dataset, agd20k, find_data, load_dataset
from afford_lib.encoders.dino import Dino
from afford_lib.encoders.hardware import Hardware
from afford_lib.errors import AffordError, InputError
from afford_lib.evaluation import evaluate
from afford_lib.files import StrPath, file_digest
from afford_lib.pipeline import WorldAfford
from afford_lib.settings import Settings
from afford_lib.tables import read_csv
from afford_lib.training.recipes import (
    DINO_V2_SALIENCY_HEADS,
    HeadRecipe,
    Recipe,
    WeakRecipe,
    make_recipe,
)


def train(
    data: Dataset | StrPath,
    recipe: str | None = None,
    *,
    results: StrPath = "results",
    folder: StrPath | None = None,
    **changes: Any,
) -> runs.Run:
    """Train a localizer. The same call again resumes an unfinished run, or returns a finished one.

    `recipe` is "worldafford" (the default for AGD20K's layout) or "locate" for the paper's head,
    and "finetune" (the default for masks) or "head" for the text-conditioned one. `changes`
    override its fields. The last epoch is kept, and scored on validation data, never on a test set.
    """
    setting = None if isinstance(data, Dataset) else agd20k.find_setting(find_data(data))
    preset = recipe or ("worldafford" if setting else "finetune")
    chosen = make_recipe(preset, **changes)
    dino = Dino(chosen.backbone, Hardware.choose(chosen.device, chosen.precision))
    if isinstance(chosen, WeakRecipe):
        if setting is None:
            raise InputError(f"The recipe {preset!r} needs the path of a folder with trainset/.")
        if "saliency_heads" not in changes and dino.config["model_type"] == "dinov2":
            chosen = chosen.model_copy(update={"saliency_heads": DINO_V2_SALIENCY_HEADS})
        training, validation, described = _weak_data(setting)
    elif setting:
        raise InputError(f"The recipe {preset!r} needs masks, and AGD20K's trainset has none.")
    else:
        training, validation, described = _mask_data(data, chosen)

    models = {"backbone": dino.weights.identity, "precision": dino.hardware.precision}
    if isinstance(chosen, HeadRecipe) and chosen.start_path:
        models["start_from"] = file_digest(chosen.start_path)
    identity = {
        "kind": "training",
        "settings": {"recipe": preset, **chosen.model_dump()},
        "seed": chosen.seed,
        "models": models,
        "dataset": described,
    }
    path = Path(folder) if folder else runs.folder_for(results, preset, identity)
    with runs.claim(path, identity):
        if runs.is_finished(path):
            return runs.Run(path)
        from afford_lib.training.fitting import RESUME_FILE, build, fit

        if chosen.devices == 1:
            fit(training, chosen, path)
        else:
            build(training, chosen)  # fills the cache once, for all the processes
            _fit_in_processes(setting or training, chosen, path)
        tables = {"curves": read_csv(path / "curves.csv")}
        if validation is not None:
            tables["scores"] = _validate(path / WEIGHTS_FILE, chosen, validation)
        run = runs.finish(path, identity, tables)
        (path / RESUME_FILE).unlink(missing_ok=True)
        return run


def _weak_data(setting: Path) -> tuple[Any, Dataset | None, dict[str, str]]:
    photos = agd20k.read_trainset(setting)
    validation = load_dataset(setting / "valset") if (setting / "valset").is_dir() else None
    contents = [(path.parts[-4:], file_digest(path)) for path in photos.paths]
    described = {
        "dataset": "/".join(setting.resolve().parts[-2:]),
        "fingerprint": cache.digest(contents)[:16],
    }
    if validation is not None:
        validation.check()
        described["validation_fingerprint"] = validation.fingerprint
    return photos, validation, described


def _mask_data(
    data: Dataset | StrPath, recipe: Recipe
) -> tuple[Any, Dataset | None, dict[str, str]]:
    assert isinstance(recipe, HeadRecipe)
    dataset = data if isinstance(data, Dataset) else load_dataset(data)
    dataset.check()
    described = {"dataset": dataset.name, "fingerprint": dataset.fingerprint}
    if not recipe.validation_share:
        return dataset, None, described
    return *dataset.split(recipe.validation_share, recipe.seed), described


def _validate(weights: Path, recipe: Recipe, validation: Dataset) -> pd.DataFrame:
    settings = Settings(
        localizer=str(weights),
        backbone=recipe.backbone,
        device=recipe.device,
        precision=recipe.precision,
    )
    if isinstance(recipe, HeadRecipe):
        model = WorldAfford(settings.replace(sentence_model=recipe.sentence_model))
        return evaluate(model, validation, progress=False)
    return evaluate(WorldAfford(settings), validation, given="action", progress=False)


def _fit_in_processes(data: Any, recipe: Recipe, folder: Path) -> None:
    """DDP in a program of its own: forking a notebook's kernel can hang without a word."""
    job: dict[str, Any] = {"folder": folder, "recipe": recipe.model_dump()}
    job |= {"trainset": data} if isinstance(data, Path) else {"samples": [asdict(s) for s in data]}
    loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    with tempfile.TemporaryDirectory() as scratch:
        job_file = Path(scratch) / "job.json"
        job_file.write_text(json.dumps(job, default=str))
        command = [sys.executable, "-m", "afford_lib.training.fitting", str(job_file)]
        environment = loopback | dict(os.environ) | {"MASTER_ADDR": "127.0.0.1"}
        result = subprocess.run(command, env=environment, stderr=subprocess.PIPE, text=True)
    if result.returncode:
        raise AffordError(
            f"Training in {recipe.devices} processes failed:\n{result.stderr[-2000:]}"
        )

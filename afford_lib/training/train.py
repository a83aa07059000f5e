"""Training a localizer into a run folder."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from afford_lib.datasets import agd20k
from afford_lib.datasets.layouts import find_data, load_dataset
from afford_lib.datasets.samples import Dataset
from afford_lib.encoders.dino import Dino
from afford_lib.encoders.hardware import Hardware
from afford_lib.encoders.sentences import Sentences
from afford_lib.errors import InputError, tell
from afford_lib.evaluation.evaluate import evaluate
from afford_lib.pipeline import WorldAfford
from afford_lib.settings import Settings
from afford_lib.storage import runs
from afford_lib.storage.cache_limit import pinned
from afford_lib.storage.checkpoints import WEIGHTS_FILE
from afford_lib.storage.files import StrPath, digest, file_digest, write_atomic
from afford_lib.storage.provenance import code_digests
from afford_lib.storage.tables import read_csv
from afford_lib.training import supervised, weak
from afford_lib.training.feature_store import features_folder
from afford_lib.training.fitting import PROGRESS_FOLDER, Job, fit, forget_progress
from afford_lib.training.processes import fit_in_processes
from afford_lib.training.recipes import (
    DINO_V2_SALIENCY_HEADS,
    HeadRecipe,
    Recipe,
    WeakRecipe,
    make_recipe,
)


@dataclass(frozen=True)
class _Work:
    build: Callable[[Any, Any], Job]
    training: Any
    validation: Dataset | None
    dataset: dict[str, str]  # its name and fingerprint
    models: dict[str, str]  # besides the backbone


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
        work = _weak_work(setting)
    elif setting:
        raise InputError(f"The recipe {preset!r} needs masks, and AGD20K's trainset has none.")
    else:
        assert isinstance(chosen, HeadRecipe)
        work = _supervised_work(data if isinstance(data, Dataset) else load_dataset(data), chosen)

    weights = {  # all that determines them
        "kind": "training",
        "settings": {"recipe": preset, **chosen.model_dump(exclude={"workers"})},
        "seed": chosen.seed,
        "models": {"backbone": dino.weights.identity, "precision": dino.hardware.precision}
        | work.models,
        "dataset": work.dataset,
        "code": code_digests(work.build, fit),
    }
    identity = weights | {
        "validation": work.validation
        and {"data": work.validation.fingerprint, "code": digest(code_digests(_validate))[:8]}
    }
    path = runs.folder_for(results, preset, identity, folder)
    with runs.claim(path, identity):
        if runs.is_finished(path):
            return runs.Run(path)
        if not _take_earlier_weights(weights, Path(results).expanduser(), path):
            with pinned(features_folder()):
                job = work.build(work.training, chosen)  # also fills the cache, for all processes
                if chosen.devices == 1:
                    fit(job, chosen, path)
                else:
                    fit_in_processes(work.build, work.training, chosen, path)
        tables = {"curves": read_csv(path / "curves.csv")}
        if work.validation is not None:
            tables["scores"] = _validate(path / WEIGHTS_FILE, chosen, work.validation)
        run = runs.finish(path, identity, tables)
        forget_progress(path)
        return run


def _take_earlier_weights(weights: dict[str, Any], results: Path, folder: Path) -> bool:
    """Copy those of an equal training, or else its progress, or else say why none will do."""
    reason = None
    for earlier, changed in runs.earlier_attempts(weights, results, folder):
        if not changed and runs.is_finished(earlier) and (earlier / WEIGHTS_FILE).is_file():
            tell(f"Taking the weights of {earlier.name}, which was trained alike.")
            for name in (WEIGHTS_FILE, "curves.csv"):
                write_atomic(folder / name, (earlier / name).read_bytes())
            return True
        if not changed and (earlier / PROGRESS_FOLDER).is_dir():
            if not (folder / PROGRESS_FOLDER).exists():
                shutil.copytree(earlier / PROGRESS_FOLDER, folder / PROGRESS_FOLDER)
            return False
        reason = f"Changed since {earlier.name}: {changed}" if changed else reason
    if reason:
        tell(f"Training again. {reason}.")
    return False


def _weak_work(setting: Path) -> _Work:
    photos = agd20k.read_trainset(setting)
    validation = load_dataset(setting / "valset") if (setting / "valset").is_dir() else None
    if validation is not None:
        validation.check()
    contents = [(path.parts[-4:], file_digest(path)) for path in photos.paths]
    name = "/".join(setting.resolve().parts[-2:])
    described = {"dataset": name, "fingerprint": digest(contents)[:16]}
    return _Work(weak.build, photos, validation, described, {})


def _supervised_work(dataset: Dataset, recipe: HeadRecipe) -> _Work:
    dataset.check()
    training, validation = dataset, None
    if recipe.validation_share:
        training, validation = dataset.split(recipe.validation_share, recipe.seed)
    content = digest(training.fingerprint, [sample.wordings for sample in training])[:16]
    models = {"sentence_model": Sentences(recipe.sentence_model).identity}
    if recipe.start_path:
        models["start_from"] = file_digest(recipe.start_path)
    described = {"dataset": dataset.name, "fingerprint": content}
    return _Work(supervised.build, training, validation, described, models)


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

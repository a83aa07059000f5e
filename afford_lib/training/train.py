"""Training a localizer into a run folder."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from afford_lib.datasets import agd20k
from afford_lib.datasets.layouts import find_data, load_dataset
from afford_lib.datasets.outlines import load_sources
from afford_lib.datasets.samples import Dataset
from afford_lib.encoders.dino import Dino
from afford_lib.encoders.hardware import Hardware
from afford_lib.encoders.sentences import Sentences
from afford_lib.errors import InputError, tell, warn
from afford_lib.evaluation.evaluate import evaluate
from afford_lib.grounding import finder
from afford_lib.pipeline import WorldAfford
from afford_lib.reasoning.trained import SHIPPED as READER
from afford_lib.settings import Settings
from afford_lib.storage import runs
from afford_lib.storage.cache_limit import pinned
from afford_lib.storage.checkpoints import WEIGHTS_FILE, find_checkpoint
from afford_lib.storage.files import StrPath, digest, file_digest, write_atomic
from afford_lib.storage.provenance import code_digests
from afford_lib.storage.tables import read_csv
from afford_lib.training import objects, parts, plans, weak
from afford_lib.training.corpus import read_corpus
from afford_lib.training.feature_store import features_folder
from afford_lib.training.fitting import PROGRESS_FOLDER, Job, fit, forget_progress
from afford_lib.training.processes import fit_in_processes
from afford_lib.training.recipes import (
    DINO_V2_SALIENCY_HEADS,
    HeadRecipe,
    ReasonerRecipe,
    SeeingRecipe,
    WeakRecipe,
    make_recipe,
)
from afford_lib.training.views import eyes_for


@dataclass(frozen=True)
class _Check:
    fingerprint: str
    score: Callable[[Path, Any, Any], pd.DataFrame]  # of the weights, the recipe and `data`
    data: Any

    @classmethod
    def on(cls, dataset: Dataset | None) -> "_Check | None":
        return cls(dataset.fingerprint, _validate, dataset) if dataset else None


@dataclass(frozen=True)
class _Work:
    build: Callable[[Any, Any], Job]
    training: Any
    validation: _Check | None
    dataset: dict[str, str]  # its name and fingerprint
    models: dict[str, str]
    readers: tuple[Callable, ...] = ()  # what makes labels of the files, if `build` does not


def train(
    data: Dataset | StrPath | list[Dataset | StrPath],
    recipe: str | None = None,
    *,
    results: StrPath = "results",
    folder: StrPath | None = None,
    **changes: Any,
) -> runs.Run:
    """Train a head. The same call again resumes an unfinished run, or returns a finished one.

    `recipe` is "worldafford" (the default for AGD20K's layout) or "locate" for the paper's head.
    Ours take one dataset or a list: "finetune" (the default for masks) or "head" for the localizer,
    "grounder" and "reasoner". `changes` override the recipe's fields. The last epoch is kept, and
    scored on validation data, never on a test set.
    """
    sets = list(data) if isinstance(data, list | tuple) else [data]
    setting = None if isinstance(sets[0], Dataset) else agd20k.find_setting(find_data(sets[0]))
    preset = recipe or ("worldafford" if setting else "finetune")
    chosen = make_recipe(preset, **changes)
    if isinstance(chosen, WeakRecipe):
        if setting is None or len(sets) > 1:
            raise InputError(f"The recipe {preset!r} needs the path of one folder with trainset/.")
        if "saliency_heads" not in changes and not _dino(chosen).is_v1:
            chosen = chosen.model_copy(update={"saliency_heads": DINO_V2_SALIENCY_HEADS})
        work = _weak_work(setting, chosen)
    elif isinstance(chosen, ReasonerRecipe):
        work = _reasoner_work(sets, chosen)
    elif setting:
        raise InputError(f"The recipe {preset!r} needs masks, and AGD20K's trainset has none.")
    else:
        work = _outlined_work(sets, chosen)

    weights = {  # all that determines them
        "kind": "training",
        "settings": {"recipe": preset, **chosen.model_dump(exclude={"workers"})},
        "seed": chosen.seed,
        "models": work.models,
        "dataset": work.dataset,
        "code": code_digests(work.build, fit, *work.readers),
    }
    identity = weights | {
        "validation": work.validation
        and {
            "data": work.validation.fingerprint,
            "code": digest(code_digests(work.validation.score))[:8],
        }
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
            tables["scores"] = work.validation.score(
                path / WEIGHTS_FILE, chosen, work.validation.data
            )
        run = runs.finish(path, identity, tables)
        forget_progress(path)
        if run.problem:
            warn(f"Do not trust {path.name}: {run.problem}.")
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


def _dino(recipe: WeakRecipe) -> Dino:
    return Dino(recipe.backbone, Hardware.choose(recipe.device, recipe.precision))


def _weak_work(setting: Path, recipe: WeakRecipe) -> _Work:
    photos = agd20k.read_trainset(setting)
    validation = load_dataset(setting / "valset") if (setting / "valset").is_dir() else None
    if validation is not None:
        validation.check()
    contents = [(path.parts[-4:], file_digest(path)) for path in photos.paths]
    name = "/".join(setting.resolve().parts[-2:])
    described = {"dataset": name, "fingerprint": digest(contents)[:16]}
    return _Work(
        weak.build, photos, _Check.on(validation), described, {"backbone": _dino(recipe).identity}
    )


def _reasoner_work(sets: list[Dataset | StrPath], recipe: ReasonerRecipe) -> _Work:
    folders = [find_data(data) for data in sets if not isinstance(data, Dataset)]
    if len(folders) != 2 or not (folders[0] / "wishes.txt").is_file():
        raise InputError("The recipe 'reasoner' needs two folders: data/corpus, and then Uses.")
    corpus = read_corpus(*folders)
    held = [e for e in corpus.examples if plans.is_validated_on(e, recipe.validation_share)]
    described = {"dataset": "corpus + Uses", "fingerprint": digest(repr(corpus))[:16]}
    hardware = Hardware.choose(recipe.device, recipe.precision)
    models = {"sentence_model": Sentences(recipe.sentence_model, hardware).identity}
    check = _Check(digest(repr(held)), plans.validate, held) if held else None
    return _Work(plans.build, corpus, check, described, models)


def _outlined_work(sets: list[Dataset | StrPath], recipe: SeeingRecipe) -> _Work:
    sources = [source for data in sets for source in load_sources(data)]
    names = (d.name if isinstance(d, Dataset) else "/".join(find_data(d).parts[-2:]) for d in sets)
    content = digest([(file_digest(source.photo), source.labels) for source in sources])[:16]
    described, eyes = {"dataset": " + ".join(names), "fingerprint": content}, eyes_for(recipe)
    models = {"backbone": eyes.dino.identity, "clip": eyes.siglip.identity}
    if recipe.start_path:
        models["start_from"] = file_digest(recipe.start_path)
    if not isinstance(recipe, HeadRecipe):
        return _Work(objects.build, sources, None, described, models, (load_sources,))
    samples = Dataset(described["dataset"], (s for source in sources for s in source.samples))
    is_held = [bool({*sample.objects} & {*recipe.held_kinds}) for sample in samples]
    validation = [*samples.where(is_held)]
    if recipe.validation_share and len(set(samples.photo_ids)) > 1:
        validation += samples.split(recipe.validation_share, recipe.seed)[1]
    ids = dict(zip(samples, samples.photo_ids, strict=True))
    photos = {ids[sample] for sample in validation}
    data = parts.PartData(
        sources, frozenset(s for s in samples if ids[s] in photos), recipe.held_kinds
    )
    models |= {"sentence_model": Sentences(recipe.sentence_model).identity}
    helpers = {"grounder": recipe.grounder or finder.SHIPPED, "reasoner": recipe.reasoner or READER}
    models |= {name: file_digest(find_checkpoint(run)) for name, run in helpers.items()}
    described["fingerprint"] = digest(content, [s in data.held_out for s in samples])[:16]
    held = Dataset(samples.name, dict.fromkeys(validation))
    return _Work(parts.build, data, _Check.on(held), described, models, (load_sources,))


def _validate(weights: Path, recipe: WeakRecipe | HeadRecipe, validation: Dataset) -> pd.DataFrame:
    if isinstance(recipe, HeadRecipe):
        model = WorldAfford(recipe.settings.replace(localizer=weights))
        return evaluate(model, validation, progress=False)
    settings = Settings(**recipe.model_dump(include={"backbone", "device", "precision"}))
    model = WorldAfford(settings.replace(localizer=weights))
    return evaluate(model, validation, given="action", progress=False)

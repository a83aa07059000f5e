"""Scoring a method on a dataset, sample by sample."""

import json
from collections.abc import Callable
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from tqdm import tqdm

from afford_lib.datasets.layouts import load_dataset
from afford_lib.datasets.samples import Dataset, sample_key
from afford_lib.errors import AffordError, InputError, tell, warn
from afford_lib.evaluation.methods import Method, Scores, scorer_for, usual_given
from afford_lib.evaluation.scoring import score_failure
from afford_lib.evaluation.statistics import MASK_MEASURES, SAMPLE_MEASURES
from afford_lib.pipeline import WorldAfford
from afford_lib.reasoning.chat import UnusableReplyError
from afford_lib.storage import cache, runs
from afford_lib.storage.checkpoints import WEIGHTS_FILE, Checkpoint
from afford_lib.storage.files import StrPath, digest
from afford_lib.storage.privacy import redact
from afford_lib.storage.provenance import is_kit

Given = Literal["instruction", "action", "plan", "selection", "mask"]


def evaluate(
    model: Method,
    dataset: Dataset | StrPath,
    *,
    given: Given | None = None,
    name: str | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """One row of scores a sample. Every file is checked first, and a second call resumes.

    `model` may also be a function of a PIL photo and an instruction that returns a map or a
    Prediction, or a folder of maps named like the masks. Your own code is run afresh by each
    call; under a `name` it resumes after an interruption. `given` says what of the labels reaches
    the model: by default the instruction, and for AGD20K the action label.
    """
    dataset = dataset if isinstance(dataset, Dataset) else load_dataset(dataset)
    given = given or usual_given(dataset)
    _check(dataset, given, model)
    dataset.check()
    scorer = scorer_for(model, dataset, given, name)
    if scorer.is_lasting:
        own = [*model.replaced_stages()] if isinstance(model, WorldAfford) else []
        work = (dataset.name, given, redact(scorer.record["settings"]), own)
        facts = {"code": scorer.code, "models": scorer.record["models"]}
        cache.explain(work, f"the scores on {dataset.name}", redact(facts))
    elif name and callable(model) and scorer.identity is None:
        tell(f"{name} holds a value that cannot be identified, so it will not resume.")
    checkpoints = _checkpoints(model, given)
    seen = _trained_on(checkpoints, dataset)
    rows, stored = [], []
    for index, sample in enumerate(
        tqdm(dataset, dataset.name, disable=not progress, mininterval=1)
    ):
        key = sample_key(sample)
        try:
            inputs, compute = scorer.prepare(sample)
            stored.append(digest(scorer.identity, key, inputs))
            scores = _remembered(stored[-1], compute) if scorer.identity else compute()
        except UnusableReplyError as error:  # it counts as wrong, and is not stored
            scores = score_failure(sample.truth()) | {"plan": redact(str(error))}
        except AffordError as error:
            raise type(error)(f"{sample.origin}: {error}") from error
        labels = {
            "sample": key,
            "photo": dataset.photo_ids[index],
            "image": sample.image.name,
            "instruction": sample.instruction,
            "action": sample.action,
            "object": ";".join(sample.objects) or None,
            "part": sample.part,
        }
        rows.append(labels | dict.fromkeys(SAMPLE_MEASURES, np.nan) | scores | seen[index])
    for finished in stored if scorer.identity and not scorer.is_lasting else ():
        cache.discard("scores", finished)
    table = pd.DataFrame(rows)
    if table.loc[table["kld"].notna(), "iou"].isna().any():  # a mean of some rows would mislead
        table[list(MASK_MEASURES)] = np.nan
    if "failed" in table:
        table["failed"] = table["failed"].fillna(0)
        warn(
            f"The chat model's reply was unusable for {table['failed'].sum():.0f} of {len(table)} "
            "samples. They count as wrong, are marked as failed, and will be asked again."
        )
    if problem := _problems(checkpoints):
        table["problem"] = problem
    described = {"dataset": dataset.name, "fingerprint": dataset.fingerprint, "given": given}
    table.attrs = redact({"dataset": described, **scorer.record})
    return table


def save_run(
    scores: pd.DataFrame, name: str, results: StrPath = "results", folder: StrPath | None = None
) -> runs.Run:
    """Keep what `evaluate` returned as a run below `results`, or in `folder` itself."""
    if "dataset" not in scores.attrs:
        raise InputError("save_run needs the table as evaluate returned it.")
    numbers = scores.select_dtypes("number").round(5).to_numpy()
    identity = {"kind": "evaluation", "seed": None, **scores.attrs, "scores": digest(numbers)}
    path = runs.folder_for(results, name, identity, folder)
    with runs.claim(path, identity):
        return runs.finish(path, identity, {"scores": scores})


def _check(dataset: Dataset, given: str, model: Method) -> None:
    if given not in get_args(Given):
        raise InputError(f"given must be one of {', '.join(get_args(Given))}, not {given!r}.")
    if not len(dataset):
        raise InputError(f"{dataset.name} has no samples.")
    if given == "action" and (unlabelled := [s for s in dataset if not s.action]):
        raise InputError(f"{unlabelled[0].origin} has no action, which given='action' needs.")
    if given not in ("instruction", "action") and not isinstance(model, WorldAfford):
        raise InputError(f"given={given!r} works only with a WorldAfford model.")
    if given in ("plan", "selection", "mask") and not any(s.objects for s in dataset):
        raise InputError(f"{dataset.name} labels no objects, which given={given!r} needs.")


def _remembered(key: str, compute: Callable[[], Scores]) -> Scores:
    stored = cache.lookup("scores", key)
    if stored is None:
        stored = {"row": np.array(json.dumps(redact(compute())))}
        cache.store("scores", key, stored)
    return dict(json.loads(str(stored["row"])))


def _checkpoints(model: Method, given: str) -> list[Checkpoint]:
    """Of the kit's trained stages that answer."""
    if not isinstance(model, WorldAfford):
        return []
    stages: list[Any] = [model.localizer, *[model.grounder, model.reasoner] * (given != "action")]
    return [stage.checkpoint for stage in stages if is_kit(stage) and hasattr(stage, "checkpoint")]


def _problems(checkpoints: list[Checkpoint]) -> str:
    folders = (one.path.parent for one in checkpoints if one.path.name == WEIGHTS_FILE)
    trainings = (runs.Run(folder) for folder in folders if runs.is_finished(folder))
    return "; ".join(run.problem for run in trainings if run.problem)


def _trained_on(checkpoints: list[Checkpoint], dataset: Dataset) -> list[dict[str, float]]:
    if not (photos := [photo for one in checkpoints for photo in one.info.photo_hashes]):
        return [{}] * len(dataset)
    seen = dataset.among(photos)
    if any(seen):
        warn(
            f"The localizer or grounder was trained on the photos of {sum(seen)} of these "
            f"{len(seen)} samples, so the scores flatter it. The column trained_on marks them."
        )
    return [{"trained_on": float(flag)} for flag in seen]

"""Scoring a method on a dataset, sample by sample."""

import json
from collections.abc import Callable
from functools import cache as remember
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from PIL import Image
from tqdm import tqdm

from afford_lib import cache, runs
from afford_lib.datasets import Dataset, Sample, load_dataset
from afford_lib.datasets.samples import photo_facts, sample_key
from afford_lib.errors import AffordError, InputError, warn
from afford_lib.evaluation.rivals import answer_by_file, answer_by_function, find_maps
from afford_lib.evaluation.scoring import score_map
from afford_lib.evaluation.statistics import MEASURES
from afford_lib.evaluation.true_inputs import predict_given
from afford_lib.files import StrPath, file_digest
from afford_lib.images import first_copies
from afford_lib.pipeline import WorldAfford
from afford_lib.privacy import redact

Given = Literal["instruction", "action", "plan", "selection", "mask"]
Method = WorldAfford | Callable[[Image.Image, str], np.ndarray] | StrPath
_SAMPLE_MEASURES = MEASURES[: MEASURES.index("object_precision")]


def evaluate(
    model: Method,
    dataset: Dataset | StrPath,
    *,
    given: Given | None = None,
    name: str | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """One row of scores a sample. Every file is checked first, and a second call resumes.

    `model` may also be a function of a PIL photo and an instruction that returns a map, or a
    folder of maps named like the masks. A function resumes only under a `name`, which you must
    change when the function changes. `given` says what of the labels reaches the model:
    by default the instruction, and for AGD20K the action label.
    """
    dataset = dataset if isinstance(dataset, Dataset) else load_dataset(dataset)
    given = given or ("action" if all(s.by_action for s in dataset) else "instruction")
    _check(dataset, given, model)
    dataset.check()
    answer, identity = _prepare(model, dataset, given, name)
    seen = _trained_on(model, dataset)
    rows = []
    for index, sample in enumerate(
        tqdm(dataset, dataset.name, disable=not progress, mininterval=1)
    ):
        key = sample_key(sample)
        try:
            scores = _resume(identity, key, partial(answer, sample))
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
        rows.append(labels | dict.fromkeys(_SAMPLE_MEASURES, np.nan) | scores | seen[index])
    table = pd.DataFrame(rows)
    described = {"dataset": dataset.name, "fingerprint": dataset.fingerprint, "given": given}
    table.attrs = redact({"dataset": described, **(identity or {"settings": {"method": name}})})
    return table


def save_run(
    scores: pd.DataFrame, name: str, results: StrPath = "results", folder: StrPath | None = None
) -> runs.Run:
    """Keep what `evaluate` returned as a run below `results`, or in `folder` itself."""
    if "dataset" not in scores.attrs:
        raise InputError("save_run needs the table as evaluate returned it.")
    numbers = scores.select_dtypes("number").round(3).to_numpy()
    identity = {"kind": "evaluation", "seed": None, **scores.attrs, "scores": cache.digest(numbers)}
    identity.pop("code", None)  # an edit that changes no score is the same run
    path = Path(folder) if folder else runs.folder_for(results, name, identity)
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


def _prepare(
    model: Method, dataset: Dataset, given: str, name: str | None
) -> tuple[Callable[[Sample], dict[str, Any]], dict[str, Any] | None]:
    """How to score a sample, and what identifies the method; None if nothing can."""
    if isinstance(model, WorldAfford):
        if given == "action" and model.localizer.info.actions:
            for action in {str(sample.action) for sample in dataset}:
                model.localizer.channel(action)
        identity = {
            "settings": model.settings.model_dump(),
            "models": model.identities(action_only=given == "action"),
            "given": given,
            "code": _source_digest(),
        }
        return partial(_answer_by_model, model, given), identity
    if callable(model):
        named = {"settings": {"method": name}, "given": given, "code": _source_digest()}
        return partial(answer_by_function, model, given), named if name else None
    return partial(answer_by_file, find_maps(Path(model).expanduser(), dataset)), None


def _answer_by_model(model: WorldAfford, given: str, sample: Sample) -> dict[str, Any]:
    if given == "action":
        heat = model.localize_action(sample.image, str(sample.action))
        return {"found": True} | score_map(heat, sample.truth(), found=True)
    if given == "instruction":
        result = model.predict(sample.image, sample.instruction)
    else:
        result = predict_given(model, sample, given)
    shown = "; ".join(str(step.sub_action) for step in result.steps if step.coarse is not None)
    scores = score_map(result.heatmap, sample.truth(), result.found, result.foreground)
    return {"found": result.found, "plan": shown} | scores


def _resume(identity: dict | None, key: str, compute: Callable[[], dict]) -> dict[str, Any]:
    if identity is None:
        return compute()
    stored = cache.cached(
        "scores-1",
        cache.digest(identity, key),
        lambda: {"row": np.array(json.dumps(redact(compute())))},
    )
    return dict(json.loads(str(stored["row"])))


def _trained_on(model: Method, dataset: Dataset) -> list[dict[str, float]]:
    if not isinstance(model, WorldAfford):
        return [{}] * len(dataset)
    hashes = [photo_facts(sample.image)[1] for sample in dataset]
    seen = [i is not None for i in first_copies(hashes, model.localizer.info.photo_hashes)]
    if any(seen):
        warn(
            f"The localizer was trained on the photos of {sum(seen)} of these {len(seen)} samples, "
            "so the scores flatter it. The column trained_on marks them."
        )
    return [{"trained_on": float(flag)} for flag in seen]


@remember
def _source_digest() -> str:
    """Part of the key of stored scores, so that editing the kit never replays old ones."""
    package = Path(__file__).parents[1]
    files = sorted(path for path in package.rglob("*") if path.suffix in (".py", ".txt"))
    return cache.digest([file_digest(path) for path in files])[:12]

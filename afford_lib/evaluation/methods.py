"""The three kinds of method that can be scored, and when their scores may be used again."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

from PIL import Image

from afford_lib.datasets.samples import Dataset, Sample
from afford_lib.evaluation.rivals import Answer, answer_by_file, answer_by_function, find_maps
from afford_lib.evaluation.scoring import score_map, score_prediction
from afford_lib.evaluation.true_inputs import predict_given, true_plan
from afford_lib.pipeline import WorldAfford
from afford_lib.prediction import Prediction
from afford_lib.records import Plan
from afford_lib.stages import name_of
from afford_lib.storage.files import StrPath
from afford_lib.storage.images import load_photo
from afford_lib.storage.provenance import code_digests, identify, is_kit

Method = WorldAfford | Callable[[Image.Image, str], Any] | StrPath
Scores = dict[str, Any]


@dataclass(frozen=True)
class Scorer:
    # For a sample: what else determines its scores, and how to compute them.
    prepare: Callable[[Sample], tuple[object, Callable[[], Scores]]]
    record: dict[str, Any]  # for the run's record
    identity: str | None = None  # None: every sample is scored afresh
    # A user's code may read files that we cannot see, so its scores only bridge an interruption.
    is_lasting: bool = False
    code: dict[str, str] = field(default_factory=dict)


def scorer_for(method: Method, dataset: Dataset, given: str, name: str | None) -> Scorer:
    if isinstance(method, WorldAfford):
        return _model_scorer(method, dataset, given, name)
    if callable(method):
        answer = partial(_scored, answerer(method, dataset, given))
        record = {"settings": {"method": name or name_of(method)}}
        return Scorer(_plainly(answer), record, identify(answer, name) if name else None)
    record = {"settings": {"method": name or Path(method).name}}
    return Scorer(_plainly(partial(_scored, answerer(method, dataset, given))), record)


def answerer(method: Method, dataset: Dataset, given: str) -> Callable[[Sample], Answer]:
    if isinstance(method, WorldAfford):
        return partial(_ask, method, given)
    if callable(method):
        return partial(answer_by_function, method, given)
    return partial(answer_by_file, find_maps(Path(method).expanduser(), dataset))


def usual_given(dataset: Dataset) -> Literal["action", "instruction"]:
    return "action" if all(sample.by_action for sample in dataset) else "instruction"


def _plainly(answer: Callable[[Sample], Scores]) -> Callable:
    return lambda sample: (None, partial(answer, sample))


def _model_scorer(model: WorldAfford, dataset: Dataset, given: str, name: str | None) -> Scorer:
    is_by_action = given == "action"
    record = {
        "settings": model.settings.model_dump(),
        "models": model.identities(action_only=is_by_action),
        "given": given,
    }
    if is_by_action and (head := getattr(model.action_localizer, "head", None)) and is_kit(head):
        head.check_actions({str(sample.action) for sample in dataset})
    if type(model) is not WorldAfford or any(hasattr(WorldAfford, n) for n in vars(model)):
        answer = partial(_answer, model, given)  # overridden methods, called as a user would
        return Scorer(_plainly(answer), record, identify(answer, name) if name else None)

    def prepare(sample: Sample) -> tuple[object, Callable[[], Scores]]:
        # The reasoner always runs, and its plan is in the key: a chat server may change its mind.
        plan = None if is_by_action else _plan(model, given, sample)
        return plan and plan.to_dict(), partial(_answer, model, given, sample, plan)

    used = (model.action_localizer,) if is_by_action else (model.grounder, model.localizer)
    is_ours = all(map(is_kit, used))
    identity = identify(_answer, used, model.rules, given, name) if is_ours or name else None
    return Scorer(prepare, record, identity, is_ours, code_digests(_answer))


def _plan(model: WorldAfford, given: str, sample: Sample) -> Plan:
    labelled = true_plan(sample) if given != "instruction" else None
    return model.plan_for(load_photo(sample.image), sample.instruction, labelled)


def _ask(model: WorldAfford, given: str, sample: Sample, plan: Plan | None = None) -> Answer:
    if given == "action":
        return model.localize_action(sample.image, str(sample.action))
    if given == "instruction" and plan is None:
        return model.predict(sample.image, sample.instruction)
    return predict_given(model, sample, plan or _plan(model, given, sample), given)


def _answer(model: WorldAfford, given: str, sample: Sample, plan: Plan | None = None) -> Scores:
    return _scored(partial(_ask, model, given, plan=plan), sample)


def _scored(ask: Callable[[Sample], Answer], sample: Sample) -> Scores:
    answer, truth = ask(sample), sample.truth()
    if isinstance(answer, Prediction):
        return score_prediction(answer, truth)
    return score_map(answer, truth)

"""Judging plans against sentences that were written apart from the reasoner's corpus."""

from collections.abc import Iterable

import pandas as pd

from afford_lib.datasets.layouts import find_data
from afford_lib.datasets.manifest import read_table, split_names
from afford_lib.errors import InputError
from afford_lib.grounding.which import meanings
from afford_lib.pipeline import WorldAfford
from afford_lib.reasoning import vocabulary
from afford_lib.reasoning.chat import UnusableReplyError
from afford_lib.records import Plan, landmark_of
from afford_lib.storage.files import StrPath, digest


def check_plans(
    model: WorldAfford, table: StrPath, kind: str | None = None, limit: int | None = None
) -> pd.DataFrame:
    """A row for each of a CSV's, or the first `limit` of one `kind`: whether its plan is right.

    data/corpus/README.md gives the columns and the rules. A table with no kinds holds wishes. A
    chat model's raw `reply` is kept, and one that cannot be used is wrong and marked as `failed`.
    """
    listed = read_table(find_data(table), ("instruction",))
    wanted = [pair for pair in listed if kind in (None, pair[1].get("kind") or "wish")]
    return pd.DataFrame(_check(model, row, origin) for origin, row in wanted[:limit])


def _check(model: WorldAfford, row: dict[str, str], origin: str) -> dict[str, object]:
    text, kind, failure = row["instruction"], row.get("kind") or "wish", None
    try:
        plan = model.plan(text)
    except UnusableReplyError as error:
        plan, failure = Plan(()), str(error)
    checked: dict[str, object] = {"photo": digest(text)[:16], "instruction": text, "kind": kind}
    if model.settings.llm:
        replies = "\n\n".join(exchange["reply"] for exchange in plan.trace.get("exchanges", ()))
        checked |= {"reply": failure or replies, "failed": bool(failure)}
    checked["plan"] = plan.to_text()
    if kind == "wish":
        return checked | accuracy(_tools(plan), split_names(row["objects"]))
    return checked | {"right": not failure and _is_right(kind, plan, row, origin)}


def accuracy(ranked: list[str], accepted: Iterable[str]) -> dict[str, bool]:
    hits = [is_among(name, accepted) for name in ranked[:3]]
    return {"first": any(hits[:1]), "in_three": any(hits)}


def is_among(name: str | None, accepted: Iterable[str]) -> bool:
    """Whether `name`, or a synonym of it, ends in an accepted one: "desk lamp" in "lamp"."""
    names = entry.names if name and (entry := vocabulary.find(name)) else [name or ""]
    forms = [f" {form}" for one in names for form in vocabulary.noun_forms(one)]
    endings = tuple(f" {form}" for one in accepted for form in vocabulary.noun_forms(one.lower()))
    return any(form.endswith(endings) for form in forms)


def _tools(plan: Plan) -> list[str]:
    return [name for name in plan.objects if name not in plan.targets]


def _is_right(kind: str, plan: Plan, row: dict[str, str], origin: str) -> bool:
    objects, parts, never = (
        split_names(row.get(name, "")) for name in ("objects", "part", "never")
    )
    tools = _tools(plan)
    step = next((s for s in plan.sub_actions if s.object in tools[:1]), None)
    is_named = step is not None and is_among(step.object, objects)
    if kind == "unclear":
        return not (plan.objects or plan.refused)
    if kind in ("wish", "place", "refusal"):
        # A stand-in that the row accepts is not refused for its synonym: a marker, "marker pen".
        is_lit = any(is_among(name, never) for name in plan.objects if name not in objects)
        return not is_lit and (accuracy(tools, objects)["in_three"] if objects else not tools)
    if kind in ("part", "handover"):
        return is_named and step is not None and is_among(step.part, parts)
    if kind == "instance":
        which, wanted = (step and step.which) or "", row["which"].lower()
        if wanted.startswith("near:"):
            return is_named and is_among(landmark_of(which), [wanted[5:].strip()])
        return is_named and meanings(which) == meanings(wanted)
    if kind == "task":
        needs = [split_names(need) for need in row["objects"].split(" + ")]
        met = {i for i, need in enumerate(needs) for name in plan.objects if is_among(name, need)}
        return len(plan.needs) > 1 and len(met) >= max(2, len(needs) - 1)
    raise InputError(f"{origin}: there is no kind {kind!r}.")

"""Judging the reasoner alone."""

from pathlib import Path

import pandas as pd

from afford_lib.datasets.layouts import find_data
from afford_lib.datasets.manifest import MANIFEST, read_table, split_names
from afford_lib.errors import InputError
from afford_lib.pipeline import WorldAfford
from afford_lib.reasoning import vocabulary
from afford_lib.reasoning.chat import UnusableReplyError
from afford_lib.records import Plan
from afford_lib.storage.files import StrPath


def reasoning_trace(plan: Plan) -> pd.DataFrame:
    """A chat model's prompts, raw replies and token use, or the local reasoner's chances."""
    if exchanges := plan.trace.get("exchanges"):
        columns = ("model", "reply", "prompt_tokens", "completion_tokens", "replayed")
        return pd.DataFrame(
            {"prompt": e["messages"][-1]["content"], **{c: e[c] for c in columns}}
            for e in exchanges
        )
    chances = list(plan.trace.get("scores", {}).items())[:10]
    rows = [(name, chance, plan.usefulness.get(name, 0)) for name, chance in chances]
    return pd.DataFrame(rows, columns=["object", "score", "usefulness"]).set_index("object")


def compare_prompting(model: WorldAfford, instruction: str) -> pd.DataFrame:
    """The chain of thought beside direct prompting: each exchange, and the plan that came of it."""
    tables = {}
    for way in ("chain", "direct"):
        try:
            plan = model.with_settings(prompting=way).plan(instruction)
            tables[way] = reasoning_trace(plan).assign(plan=plan.to_text())
        except UnusableReplyError as error:
            tables[way] = pd.DataFrame([{"reply": str(error), "plan": "none"}])
    return pd.concat(tables)


def score_plans(model: WorldAfford, manifest: StrPath, limit: int | None = None) -> pd.DataFrame:
    """Object precision and recall for each instruction of a CSV with `instruction` and `objects`.

    An instruction's right objects are those of all its rows. A reply that cannot be used scores
    zero and is marked; a server that fails stops the scoring.
    """
    path: Path = find_data(manifest)
    right: dict[str, set[str]] = {}
    for _, row in read_table(path / MANIFEST if path.is_dir() else path, ("instruction",)):
        if (names := split_names(row.get("objects", ""))) and row.get("kind", "wish") == "wish":
            right.setdefault(row["instruction"], set()).update(map(_canonical, names))
    if not right:
        raise InputError(f"{path} names no objects to score against.")
    rows = []
    for instruction, wanted in list(right.items())[:limit]:
        try:
            plan, is_usable = model.plan(instruction), True
        except UnusableReplyError:
            plan, is_usable = Plan(()), False
        named = {_canonical(name) for name in plan.objects if name not in plan.targets}
        exchanges = plan.trace.get("exchanges", ())
        rows.append(
            {
                "sample": instruction,
                "photo": instruction,  # what intervals resample
                "plan": "; ".join(plan.objects),
                "usable": is_usable,
                "tokens": sum(
                    (e["prompt_tokens"] or 0) + (e["completion_tokens"] or 0) for e in exchanges
                ),
                "object_precision": len(named & wanted) / max(len(named), 1),
                "object_recall": len(named & wanted) / len(wanted),
            }
        )
    return pd.DataFrame(rows)


def _canonical(name: str) -> str:
    entry = vocabulary.find_head(name)
    return entry.name if entry else name.lower()

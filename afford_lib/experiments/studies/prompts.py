"""Looking inside a reasoner."""

import pandas as pd

from afford_lib.records import Plan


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

"""The call that gives what the explorer shows, fit to be pasted into a cell."""

from pathlib import Path

from IPython.core.getipython import get_ipython

import afford_lib
from afford_lib.pipeline import WorldAfford
from afford_lib.records import Plan
from afford_lib.storage.privacy import redact

explored: list[WorldAfford] = []  # models that have no name, and that no settings can rebuild


def as_code(
    model: WorldAfford,
    threshold: float,
    photo: Path,
    text: str,
    plan: Plan | None,
    step: int | None,
) -> str:
    shell = get_ipython()
    scope = shell.user_ns if shell else {"al": afford_lib}
    opening = "" if scope.get("al") is afford_lib else "import afford_lib as al\n"
    arguments = f"{redact(photo.absolute())!r}, {text!r}"
    if plan is not None:
        arguments += f", plan=al.Plan.parse({plan.to_text()!r})"
    call = f"{_model(model, scope)}.with_settings(threshold={threshold}).predict({arguments})"
    return opening + call + ("" if step is None else f".overlay({step})")


def _model(model: WorldAfford, scope: dict[str, object]) -> str:
    if names := [name for name, value in scope.items() if value is model and name[0] != "_"]:
        return names[0]
    changes = model.settings.model_dump(mode="json", exclude_defaults=True)
    if type(model) is WorldAfford and not model.replaced_stages() and redact(changes) == changes:
        listed = ", ".join(f"{name}={value!r}" for name, value in changes.items())
        return f"al.WorldAfford({f'al.Settings({listed})' if changes else ''})"
    if model not in explored:
        explored.append(model)
    return f"al.explored[{explored.index(model)}]"

"""A whole plan as JSON: what a chat model is asked for outside the paper's configuration."""

import re
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, Field, ValidationError, field_validator

from afford_lib.reasoning.chat import UnusableReplyError
from afford_lib.reasoning.replies import without_thinking
from afford_lib.records import Plan, SubAction

PROMPT = """You plan for a robot that sees a room. Answer with one JSON object and nothing else:
{"needs": [[{"object": "knife", "action": "cut with", "part": "blade", "which": null, \
"usefulness": 1, "only_acted_on": false}]], "refused": []}
- "needs" lists what is needed together. Each need lists its alternatives, best first, with a \
usefulness from 0 to 1. An object that the user names is the only choice for its need.
- "object" is a short common noun. If the user asks where to put or do something, it is the place.
- "part" is where to act, or the part that is asked for. For a hand-over, it is the safe part.
- "which" picks one instance: left, right, middle, top, bottom, large, small, a colour, or \
"near <landmark>". A landmark is no need.
- "only_acted_on" marks a thing that a tool is used on.
- "refused" lists what must not or cannot be used. Offer stand-ins in "needs" if any is wanted.
- If the request is noise or asks for nothing, leave both lists empty."""


class Choice(BaseModel):
    object: str = Field(min_length=1, max_length=200)
    action: str = Field("use", min_length=1, max_length=200)
    part: str | None = Field(None, max_length=200)
    which: str | None = None
    usefulness: float = Field(1, ge=0, le=1)
    only_acted_on: bool = False


class Answer(BaseModel):
    needs: list[list[Choice]] = Field(max_length=12)
    refused: list[str] = Field([], max_length=12)

    @field_validator("needs", mode="before")
    @classmethod
    def _nest(cls, needs: Any) -> Any:
        """Where the server does not enforce the schema, a need of one choice often comes bare."""
        is_list = isinstance(needs, list)
        return [[need] if isinstance(need, dict) else need for need in needs] if is_list else needs


def response_format() -> dict[str, Any]:
    schema = {"name": "plan", "schema": Answer.model_json_schema()}
    return {"type": "json_schema", "json_schema": schema}


def parse_plan(reply: str, k: int, predicates: Sequence[str]) -> Plan | None:
    """None if the reply is no attempt at this form, as from a server that ignored the request."""
    block = re.search(r"\{.*\}", without_thinking(reply), re.DOTALL)
    if block is None or '"needs"' not in block[0]:
        return None
    try:
        return _to_plan(Answer.model_validate_json(block[0]), k, predicates)
    except (ValidationError, ValueError) as error:
        raise UnusableReplyError(f"The reply's plan is malformed ({str(error)[:200]}).") from None


def _to_plan(answer: Answer, k: int, predicates: Sequence[str]) -> Plan:
    refused = {_plain(name) for name in answer.refused} - {""}
    allowed = {_plain(predicate): predicate for predicate in predicates}
    steps, needs, targets, usefulness = [], [], [], {}
    for need in answer.needs:
        names = [
            *dict.fromkeys(n for choice in need if (n := _plain(choice.object)) not in refused)
        ]
        needs += [names[:k]] * bool(names)
        for choice in (choice for choice in need if _plain(choice.object) in names[:k]):
            name, action = _plain(choice.object), _plain(choice.action)
            part, which = (_plain(text or "") or None for text in (choice.part, choice.which))
            if action in allowed or not allowed:
                steps.append(SubAction(allowed.get(action, action), name, part, which=which))
            targets += [name] * choice.only_acted_on
            usefulness[name] = choice.usefulness
    if needs and not steps:
        raise UnusableReplyError("The reply pairs no verb from the predicate list with an object.")
    return Plan(steps, needs, targets, usefulness, refused)  # type: ignore[arg-type]


def _plain(text: str) -> str:
    return " ".join(text.lower().replace("_", " ").split())

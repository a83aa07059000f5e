"""ARCoT (§4.1) with a chat model: ask for the objects, then for the actions on them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from afford_lib.reasoning.chat import Chat, Messages
from afford_lib.reasoning.replies import parse_actions, parse_objects
from afford_lib.records import Plan
from afford_lib.settings import AGD20K_ACTIONS, Settings


def fill(prompt: str, **values: object) -> str:
    """Fill in the known {names} in one pass, so that other braces stay as typed."""
    return re.sub(r"\{(\w+)\}", lambda match: str(values.get(match[1], match[0])), prompt)


@dataclass(frozen=True)
class Arcot:
    settings: Settings
    predicates: tuple[str, ...]

    def __call__(self, instruction: str, image: object = None) -> Plan:
        return _ask_for_plan(instruction, self.settings, self.predicates)

    def models(self) -> dict[str, str]:
        return {"llm": str(self.settings.llm)}


def _ask_for_plan(instruction: str, settings: Settings, predicates: Sequence[str]) -> Plan:
    verbs = predicates or AGD20K_ACTIONS
    chat, k = Chat(settings), settings.options_wanted
    values = {
        "k": k,
        "instruction": instruction.rstrip(".?! "),
        "predicates": f"[{', '.join(verb.replace('_', ' ') for verb in verbs)}]",
    }
    messages: Messages = []
    if settings.system_prompt:
        messages.append({"role": "system", "content": settings.system_prompt})

    if settings.prompting == "direct":
        messages.append({"role": "user", "content": fill(settings.direct_prompt, **values)})
        steps, exchange = chat.ask(messages, lambda reply: parse_actions(reply, verbs, None))
        best = list(dict.fromkeys(step.object for step in steps))[:k]
        kept = tuple(step for step in steps if step.object in best)
        return Plan(kept, trace={"exchanges": [exchange]})

    messages.append({"role": "user", "content": fill(settings.object_prompt, **values)})
    options, first = chat.ask(messages, lambda reply: parse_objects(reply, k))
    objects = list(dict.fromkeys(name for option in options for name in option))
    question = fill(settings.action_prompt, objects=f"[{', '.join(objects)}]", **values)
    messages = [
        *messages,
        {"role": "assistant", "content": first["reply"]},
        {"role": "user", "content": question},
    ]
    steps, second = chat.ask(messages, lambda reply: parse_actions(reply, verbs, objects))
    return Plan(tuple(steps), _needs(options), trace={"exchanges": [first, second]})


def _needs(options: list[tuple[str, ...]]) -> tuple[tuple[str, ...], ...]:
    """A chair, or a blanket and a pillow, is (chair or blanket) and (chair or pillow)."""
    slots = range(max(map(len, options)))
    return tuple(
        tuple(dict.fromkeys(option[min(slot, len(option) - 1)] for option in options))
        for slot in slots
    )

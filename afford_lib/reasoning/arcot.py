"""ARCoT (§4.1) with a chat model: ask for the objects, then for the actions on them."""

import re
from dataclasses import dataclass, replace

from afford_lib import overlay
from afford_lib.reasoning import json_plan
from afford_lib.reasoning.chat import Chat, Messages
from afford_lib.reasoning.replies import parse_actions, parse_objects
from afford_lib.records import Plan, SubAction
from afford_lib.settings import AGD20K_ACTIONS, SYSTEM_PROMPT, Settings
from afford_lib.storage.images import ImageLike, load_photo

_PHOTO_SIDE = 768


def fill(prompt: str, **values: object) -> str:
    """Fill in the known {names} in one pass, so that other braces stay as typed."""
    return re.sub(r"\{(\w+)\}", lambda match: str(values.get(match[1], match[0])), prompt)


@dataclass(frozen=True)
class Arcot:
    """With no `predicates`, AGD20K's are suggested, and any verb is taken."""

    settings: Settings
    predicates: tuple[str, ...]

    def __call__(self, instruction: str, image: ImageLike | None = None) -> Plan:
        settings, k, picture = self.settings, self.settings.options_wanted, None
        if settings.llm_sees_photo and image is not None:
            picture = overlay.data_url(overlay.shrink(load_photo(image).pixels, _PHOTO_SIDE))
        chat = Chat(settings, picture)
        if settings.prompting == "direct":
            messages = self._opening(settings.system_prompt, settings.direct_prompt, instruction)
            steps, exchange = chat.ask(messages, lambda reply: self._actions(reply, None))
            best = list(dict.fromkeys(step.object for step in steps))[:k]
            return Plan(
                tuple(s for s in steps if s.object in best), trace={"exchanges": [exchange]}
            )

        messages = self._opening(settings.system_prompt, settings.object_prompt, instruction)
        # Format 1 knew only the chain, and what was paid for then still replays.
        if settings.prompting == "chain" or chat.stored(messages).get("format_version") == 1:
            answer, first = chat.ask(messages, lambda reply: parse_objects(reply, k))
            return self._ask_for_actions(chat, messages, first, answer, instruction)

        messages = self._opening(self._json_prompt(), settings.object_prompt, instruction)
        found, first = chat.ask(
            messages,
            lambda reply: (
                json_plan.parse_plan(reply, k, self.predicates) or parse_objects(reply, k)
            ),
            response_format=json_plan.response_format(),
        )
        if isinstance(found, Plan):
            return replace(found, trace={"exchanges": [first]})
        messages = self._opening(settings.system_prompt, settings.object_prompt, instruction)
        return self._ask_for_actions(chat, messages, first, found, instruction)

    def models(self) -> dict[str, str]:
        return {"llm": str(self.settings.llm)}

    def _ask_for_actions(
        self, chat: Chat, messages: Messages, first: dict, options: list[tuple[str, ...]], text: str
    ) -> Plan:
        objects = list(dict.fromkeys(name for option in options for name in option))
        question = self._fill(self.settings.action_prompt, text, objects=f"[{', '.join(objects)}]")
        messages = [
            *messages,
            {"role": "assistant", "content": first["reply"]},
            {"role": "user", "content": question},
        ]
        steps, second = chat.ask(messages, lambda reply: self._actions(reply, objects))
        return Plan(tuple(steps), _needs(options), trace={"exchanges": [first, second]})

    def _actions(self, reply: str, objects: list[str] | None) -> list[SubAction]:
        verbs = self.predicates or AGD20K_ACTIONS
        return parse_actions(reply, verbs, objects, any_verb=not self.predicates)

    def _json_prompt(self) -> str:
        own = self.settings.system_prompt if self.settings.system_prompt != SYSTEM_PROMPT else None
        verbs = self._fill('- "action" is one of {predicates}.', "") if self.predicates else None
        return "\n".join(filter(None, (json_plan.PROMPT, verbs, own)))

    def _opening(self, system: str | None, prompt: str, instruction: str) -> Messages:
        question = {"role": "user", "content": self._fill(prompt, instruction)}
        return [{"role": "system", "content": system}, question] if system else [question]

    def _fill(self, prompt: str, instruction: str, **others: str) -> str:
        verbs = ", ".join(verb.replace("_", " ") for verb in self.predicates or AGD20K_ACTIONS)
        values = {"k": self.settings.options_wanted, "predicates": f"[{verbs}]", **others}
        return fill(prompt, instruction=instruction.rstrip(".?! "), **values)


def _needs(options: list[tuple[str, ...]]) -> tuple[tuple[str, ...], ...]:
    """A chair, or a blanket and a pillow, is (chair or blanket) and (chair or pillow)."""
    slots = range(max(map(len, options)))
    return tuple(
        tuple(dict.fromkeys(option[min(slot, len(option) - 1)] for option in options))
        for slot in slots
    )

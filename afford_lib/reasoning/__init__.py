"""From an instruction to a plan (§4.1)."""

from collections.abc import Sequence

from afford_lib.encoders.sentences import Sentences
from afford_lib.reasoning.llm import ask_for_plan
from afford_lib.reasoning.local import LocalReasoner
from afford_lib.records import Plan
from afford_lib.settings import Settings


class Reasoner:
    """A chat model if `settings.llm` names one, and the local ranker otherwise."""

    def __init__(self, sentences: Sentences) -> None:
        self._local = LocalReasoner(sentences)

    def plan(self, instruction: str, settings: Settings, predicates: Sequence[str] | None) -> Plan:
        if settings.llm:
            return ask_for_plan(instruction, settings, predicates)
        return self._local.plan(instruction, settings.options_wanted, predicates)

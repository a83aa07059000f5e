"""The default reasoner: use what the instruction names, or else rank the vocabulary."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np

from afford_lib.encoders.sentences import Sentences
from afford_lib.reasoning import vocabulary
from afford_lib.reasoning.mentions import (
    DETERMINERS,
    PREPOSITIONS,
    Mention,
    asks_for_part,
    find_mentions,
    tokenize,
)
from afford_lib.reasoning.ranking import Ranker, content_words
from afford_lib.reasoning.vocabulary import Entry, Use
from afford_lib.records import Plan, SubAction

_SOFTNESS = 0.1  # a score this much below the best has usefulness 1/e
_LEAST_USEFUL = 0.15
_LEAST_SCORE = 0.2  # below this, nothing in the vocabulary is about the instruction
_STAND_IN_SCORE = 0.33
_MOST_NAMED = 8
# Done to a thing by hand, with no second object.
_HANDLING = frozenset(
    "hold grab grasp grip pick lift carry move open close turn press push pull drag throw catch "
    "use touch put take bring give hand pass show see look point locate sit lie ride play wear "
    "raise swing squeeze shake spin twist".split()
)
_HOLDING = {"hold", "grab", "grasp", "grip", "pick", "lift", "carry"}
_WANTING = frozenset(("want", "need", "like", "have", "get", "find", "fancy", "take", "make"))
# A noun outside the vocabulary is a thing if it is nearer to the vocabulary than to these.
_NOT_THINGS = tuple(
    "hands fingers feet legs head eyes teeth mouth hair skin throat stomach body face back person "
    "friend child mother boss room house city office outdoors place floor wall ground sun rain "
    "weather air light time minute day week moment rest sleep break walk trip meeting party game "
    "sport movie music news story message document work job problem idea way help view sound "
    "temperature feeling pain surface side piece thing object signal call information "
    "food drink drinks meal fruit vegetables liquid water stuff device item".split()
)


class LocalReasoner:
    def __init__(self, sentences: Sentences, k: int, predicates: Sequence[str] = ()) -> None:
        self.sentences, self.k, self.predicates = sentences, k, predicates

    @property
    def identity(self) -> str:
        return f"{self.sentences.identity} {self.k} {self.predicates}"

    def models(self) -> dict[str, str]:
        return {"sentence_model": self.sentences.identity}

    @property
    def ranker(self) -> Ranker:
        return _shared_ranker(self.sentences)

    def __call__(self, instruction: str, image: object = None) -> Plan:
        k, predicates = self.k, self.predicates
        mentions = [m for m in find_mentions(instruction) if self._is_thing(m)][:_MOST_NAMED]
        wanted = [m for m in mentions if not m.refused]
        is_bare = content_words(instruction) <= {w for m in wanted for w in content_words(m.name)}
        named = [m for m in wanted if is_bare or self._is_used_itself(m)]
        if any(m.entry for m in named):  # beside a known tool, an unknown noun is what it acts on
            named = [m for m in named if m.entry or m.preposition or _verb(m) in _HANDLING]
        targets = [m for m in wanted if m not in named and m.verb and not m.preposition]

        steps = [self._named_step(m, instruction, alone=len(named) == 1) for m in named]
        needs: list[tuple[str, ...]] = []
        for mention in named:
            joined = needs.pop() if needs and mention.link == "or" else ()
            needs.append((*joined, mention.name))

        usefulness: dict[str, float] = {}
        scores: dict[str, float] = {}
        # "I need a utensil", "answer my inbox": an unknown noun may be no tool at all.
        is_vague = bool(named) and all(map(_may_be_no_tool, named))
        own_verbs = {verb for m in named if m.entry for verb in m.entry.verbs}
        lacks_tool = any(m.link and _verb(m) not in own_verbs for m in targets)
        if not named or is_vague or lacks_tool:
            scores = self._rank(instruction, mentions, [m for m in wanted if m not in named])
            # A question about a part presumes the object, so the photo should choose among many.
            breadth = 3 if asks_for_part(instruction) else 1
            usefulness = _most_useful(scores, k * breadth, _SOFTNESS * breadth)
            if is_vague:  # beside a named object, only a few good matches, and at a discount
                best = list(usefulness.items())[:3]
                usefulness = {n: round(0.6 * u, 2) for n, u in best if scores[n] >= _STAND_IN_SCORE}
            steps += [self._ranked_step(name, instruction) for name in usefulness]
            if usefulness:
                needs.append((*(needs.pop() if is_vague else ()), *usefulness))

        used = {name for need in needs for name in need}
        acted_on = {m.name: m for m in targets if m.name not in used}
        steps += [SubAction(m.verb, m.name, m.part) for m in acted_on.values()]
        needs += [(name,) for name in acted_on]
        if predicates:
            steps = [replace(s, action=self._nearest(s.action, predicates)) for s in steps]
        return Plan(
            tuple(dict.fromkeys(steps)),
            tuple(dict.fromkeys(tuple(dict.fromkeys(need)) for need in needs)),
            tuple(acted_on) if used else (),
            usefulness,
            trace={"scores": dict(list(scores.items())[:20]), "named": [m.name for m in wanted]},
        )

    def _is_thing(self, mention: Mention) -> bool:
        if mention.entry or mention.part:
            return True
        head = mention.name.split()[-1]
        if mention.verb in _WANTING and self.ranker.knows(head):
            return False  # a purpose, as in "I want a snack"
        vector = self.sentences([mention.name])[0]
        things = self.sentences([entry.name for entry in vocabulary.entries()])
        margin = (things @ vector).max() - (self.sentences(_NOT_THINGS) @ vector).max()
        is_handled = _verb(mention) in _HANDLING - _WANTING
        is_tool = mention.preposition in ("with", "using")
        return head not in _NOT_THINGS and bool(margin > (-0.2 if is_handled or is_tool else 0))

    def _is_used_itself(self, mention: Mention) -> bool:
        if mention.part or mention.preposition in ("with", "using"):
            return True
        verb = _verb(mention)
        if mention.preposition:
            actions = {use.action for entry in vocabulary.entries() for use in entry.uses}
            return bool(mention.entry) or mention.verb in actions
        if not verb:  # "where is the knife", but not "the knife is dirty"
            return mention.is_asked_for
        return not self._needs_tool(mention)

    def _needs_tool(self, mention: Mention) -> bool:
        verb = _verb(mention)
        is_own = mention.entry is not None and verb in mention.entry.verbs
        return verb in self._tool_verbs and not is_own

    @cached_property
    def _tool_verbs(self) -> set[str]:
        verbs = {verb for entry in vocabulary.entries() for verb in entry.verbs}
        return (verbs | {"chill", "dice", "split", "halve", "fix"}) - _HANDLING - _WANTING

    def _rank(
        self, instruction: str, mentions: list[Mention], targets: list[Mention]
    ) -> dict[str, float]:
        """Every object but those acted upon or refused, best first."""
        general = instruction.lower()
        for target in targets:
            phrase = rf"\b({'|'.join(DETERMINERS)}) (\w+ )?{re.escape(target.name)}\w*"
            general = re.sub(phrase, "something", general)
        excluded = {mention.entry for mention in mentions}
        scored = zip(vocabulary.entries(), self.ranker.scores(instruction, general), strict=True)
        ranked = sorted(scored, key=lambda pair: -pair[1])
        return {entry.name: round(float(s), 3) for entry, s in ranked if entry not in excluded}

    def _named_step(self, mention: Mention, instruction: str, *, alone: bool) -> SubAction:
        entry, wording = mention.entry, instruction if alone else None
        verb = "" if _verb(mention) in _WANTING | {"use", "using"} else mention.verb
        if mention.part:
            usual = (
                use.action for use in (entry.uses if entry else ()) if use.part == mention.part
            )
            return SubAction(verb or next(usual, "use"), mention.name, mention.part, wording)
        if entry is None:
            return SubAction(verb or "use", mention.name, None, wording)
        is_question = alone and asks_for_part(instruction)
        spoken = _spoken_use(entry, instruction, mention.name)
        if verb and not (is_question and spoken):
            return SubAction(verb, mention.name, self._matching_use(entry, verb).part, wording)
        # A question that names no known use is left to the localizer, which reads the wording.
        use = spoken or (Use("use", None) if is_question else entry.uses[0])
        return SubAction(use.action, mention.name, use.part, wording)

    def _ranked_step(self, name: str, instruction: str) -> SubAction:
        entry = vocabulary.find(name)
        assert entry is not None
        use = _spoken_use(entry, instruction, name) or entry.uses[0]
        wording = instruction if asks_for_part(instruction) else None
        return SubAction(use.action, name, use.part, wording)

    def _matching_use(self, entry: Entry, verb: str) -> Use:
        """The use that `verb` means. A verb like none of them leaves the part open."""
        first = verb.split()[0]
        holding = [use for use in entry.uses if {first, use.action.split()[0]} <= _HOLDING]
        if spoken := _spoken_use(entry, verb, "") or next(iter(holding), None):
            return spoken
        similarity = self.sentences([use.action for use in entry.uses]) @ self.sentences([verb])[0]
        return entry.uses[similarity.argmax()] if similarity.max() > 0.45 else Use(verb, None)

    def _nearest(self, action: str, predicates: Sequence[str]) -> str:
        spelled = [predicate.replace("_", " ") for predicate in predicates]
        return predicates[int((self.sentences(spelled) @ self.sentences([action])[0]).argmax())]


@lru_cache(1)
def _shared_ranker(sentences: Sentences) -> Ranker:
    return Ranker(sentences)


def _spoken_use(entry: Entry, text: str, name: str) -> Use | None:
    """The use whose verb or part `text` says last. "Pour in" is "pour into", not "pour from"."""
    words = [word for word in tokenize(text) if word not in name.split()]
    for index in reversed(range(len(words))):
        by_part = [use for use in entry.uses if use.part in vocabulary.noun_forms(words[index])]
        by_verb = [use for use in entry.uses if use.action.split()[0] == words[index]]
        later = {word[:2] for word in words[index + 1 :] if word in PREPOSITIONS}
        by_phrase = [use for use in by_verb if use.action.split()[-1][:2] in later]
        if matching := by_phrase or by_verb or by_part:
            return matching[0]
    return None


def _may_be_no_tool(mention: Mention) -> bool:
    is_in_hand = _verb(mention) in _HANDLING - {"put", "take", "bring", "see", "look"}
    return bool(mention.verb) and not (mention.entry or mention.part or is_in_hand)


def _verb(mention: Mention) -> str:
    return mention.verb.partition(" ")[0]


def _most_useful(scores: dict[str, float], k: int, softness: float) -> dict[str, float]:
    best = max(scores.values())
    weights = {
        name: np.exp((scores[name] - best) / softness) for name in list(scores)[: min(k, 32)]
    }
    return {
        name: round(float(weight), 2)
        for name, weight in weights.items()
        if weight >= _LEAST_USEFUL and scores[name] >= _LEAST_SCORE
    }

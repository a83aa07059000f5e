"""Finding the things that an English instruction names, with the words around them."""

import re
from dataclasses import dataclass, replace

from afford_lib.reasoning import vocabulary


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


DETERMINERS = _words("the a an my your his her our their its this these that those some no")
PREPOSITIONS = _words(
    "with using on onto in into at from of by for to off over under through inside near after "
    "before about without behind around across beside against as than like"
)
_PARTICLES = _words("up down out away back")
_HELPERS = _words(
    "i you we he she they i'm i'd i'll it me us to can could should would will must do does did "
    "not don't cannot can't please let let's"
)
_LINKS = _words(
    "and or then but so if when while because which what where who how is are was were am be been "
    "has have had got gets looks look feels feel seems needs need keeps won't isn't doesn't "
    "them here there now again too very all first today tonight something anything myself , ."
)
FUNCTION_WORDS = DETERMINERS | PREPOSITIONS | _PARTICLES | _HELPERS | _LINKS
_QUALITIES = _words(
    "red green blue yellow black white brown grey gray pink purple big small little large old new "
    "sharp heavy nice good other left right wooden dirty clean empty full hot cold warm cool wet "
    "dry fresh open closed shut loose"
)
# Words about the question itself rather than about the scene.
_ABOUT_THE_PHOTO = re.compile(
    r"\b(?:in|from|of|on) (?:the|this) (?:picture|image|photo|scene)\b(?! frame)"
    r"|\b(?:which|what|the) (?:\w+ )?(?:parts?|regions?|areas?)(?: of)?\b"
)


@dataclass(frozen=True)
class Mention:
    name: str
    entry: vocabulary.Entry | None  # that of its last words: "fork" for "salad fork"
    verb: str  # what leads up to it, as in "cut with"; may be empty
    preposition: str
    link: str  # "and", "or" or "then", where one joins it to what came before
    refused: bool  # "without a knife"
    is_asked_for: bool  # "where is the knife"
    part: str | None = None


def tokenize(instruction: str) -> list[str]:
    text = _ABOUT_THE_PHOTO.sub(" , ", instruction.lower().replace("’", "'").replace("_", " "))
    text = re.sub(r"(\w+)/\w+", r"\1", re.sub(r"[?!;:]", ".", text))
    return [word[:40] for word in re.findall(r"[^\W\d_]+(?:['-][^\W\d_]+)*|[,.]", text)]


def asks_for_part(instruction: str) -> bool:
    """Whether it takes for granted that something in view serves, and asks only where."""
    return bool(re.search(r"\b(which|what) (\w+ )?(part|region|area)", instruction.lower()))


def find_mentions(instruction: str) -> list[Mention]:
    words = tokenize(instruction)
    mentions: list[Mention] = []
    position = previous_end = 0
    while position < len(words):
        start, end = _noun_phrase(words, position)
        if start == end:
            position += 1
            continue
        mention = _describe(words[previous_end:position], words[position:start], words[start:end])
        _attach(mentions, mention, words[previous_end:start])
        position = previous_end = end
    return mentions


def _noun_phrase(words: list[str], position: int) -> tuple[int, int]:
    """The span of the noun phrase that begins here, without its determiner; empty if none."""
    has_determiner = words[position] in DETERMINERS
    start = end = position + has_determiner
    while end < min(len(words), start + 4) and _continues(words, start, end):
        end += 1
    while end > start + 1 and words[end - 1] in _QUALITIES:  # "keep the milk cold"
        end -= 1
    if has_determiner:
        return start, end
    before = words[position - 1] if position else ""
    if before in _HELPERS:  # "to watch" is a verb
        return start, start
    if words[end : end + 1] == ["of"] and not before:  # "handle of the door"
        return start, end
    for stop in range(end, start, -1):
        is_verb = stop < len(words) and words[stop] in DETERMINERS | _PARTICLES
        if vocabulary.find(" ".join(words[start:stop])) and not is_verb:
            return start, end if vocabulary.is_part(" ".join(words[stop:end])) else stop
    return start, start


def _continues(words: list[str], start: int, index: int) -> bool:
    word, is_first = words[index], index == start
    if word in ("can", "back"):  # nouns as well
        follows_determiner = is_first and index > 0 and words[index - 1] in DETERMINERS
        return follows_determiner or (
            not is_first and word == "can" and words[index + 1 : index + 2] in ([], [","], ["."])
        ) or (not is_first and bool(vocabulary.find(f"{words[index - 1]} {word}")))  # fmt: skip
    is_adverb = not is_first and word.endswith("ly") and not vocabulary.find(word)
    return word not in FUNCTION_WORDS and not is_adverb


def _describe(before: list[str], determiner: list[str], phrase: list[str]) -> Mention:
    while len(phrase) > 1 and phrase[0] in _QUALITIES and not vocabulary.find(" ".join(phrase)):
        phrase = phrase[1:]
    name, part = _split_part(phrase)
    entry = vocabulary.find_head(name)
    if entry and (singular := [f for f in vocabulary.noun_forms(name) if f in entry.names]):
        name = singular[0]

    lead = list(before)
    tail: list[str] = []
    while lead and lead[-1] in PREPOSITIONS | _PARTICLES and lead[-1] != "like":
        tail.insert(0, lead.pop())
    while len(lead) > 1 and not {*lead[-2:]} & FUNCTION_WORDS and tail:
        lead.pop()  # the verb of "pour water into" is its first word
    is_verb = lead and (lead[-1] not in FUNCTION_WORDS or lead[-1] in ("need", "like", "have"))
    is_negated = bool({"not", "don't", "cannot", "can't"} & set(before))
    return Mention(
        name=name,
        entry=entry,
        verb=" ".join([lead[-1], *tail]) if is_verb else "",
        preposition=tail[-1] if tail and tail[-1] in PREPOSITIONS else "",
        link=next((word for word in before if word in ("and", "or", "then")), ""),
        refused=determiner == ["no"]
        or tail == ["without"]
        or before[-2:] == ["instead", "of"]
        or (is_negated and before[-1] in ("use", "have", "want", "not", "find")),
        is_asked_for=before[-2:] in (["where", "is"], ["where", "are"])
        or before[-1:] in (["me"], [","], ["where's"]),
        part=part,
    )


def _split_part(phrase: list[str]) -> tuple[str, str | None]:
    """Tell "the knife handle" and "the kettle's lid" from "the wine glass"."""
    whole = " ".join(phrase)
    if "'s " in whole:
        owner, _, owned = whole.partition("'s ")
        is_part = vocabulary.find_head(owner) or vocabulary.is_part(owned)
        return (owner, owned) if is_part else (owned, None)
    if not vocabulary.find(whole):
        for cut in range(1, len(phrase)):
            owner, rest = " ".join(phrase[:cut]), " ".join(phrase[cut:])
            is_own_part = vocabulary.is_part(rest, vocabulary.find_head(owner))
            if is_own_part and (vocabulary.find_head(owner) or rest in ("handle", "knob")):
                return owner, rest
    return whole, None


def _attach(mentions: list[Mention], new: Mention, between: list[str]) -> None:
    """Add `new`, or fold it into the last mention where one is a part of the other."""
    last = mentions[-1] if mentions else None
    sits_on = last and not last.entry and vocabulary.is_part(last.name) and between[:1] == ["on"]
    if last and len(between) == 2 and (between[0] == "of" or sits_on):  # "the handle of the door"
        mentions[-1] = replace(last, name=new.name, entry=new.entry, part=last.name)
    elif last and (between[-1:] == ["its"] or (between[:2] == ["by", "the"] and not new.entry)):
        mentions[-1] = replace(last, part=new.name)
    elif last and new.link and len(between) <= 2 and not new.verb:  # "hold the cup and the plate"
        mentions.append(replace(new, verb=last.verb, preposition=last.preposition))
    else:
        mentions.append(new)

"""The paper's filter: names and sub-actions out of a reply, whether JSON or prose."""

import json
import re
from collections.abc import Sequence
from typing import Any

from afford_lib.reasoning.chat import UnusableReplyError
from afford_lib.reasoning.vocabulary import noun_forms
from afford_lib.records import SubAction

_MARKER = re.compile(r"^\s*(?:\d+[.)]|[-*•])\s+")
_EXPLANATION = re.compile(
    r":|\s[-–—]\s|[–—(…]|\.(?:\s|\.|$)"
    r"|\b(?:to|for|which|that|because|since|so|if|is|are|such as|like)\s"
    r"|(?<=\w)\s(?:can|could|would|will)\s(?=[a-z])(?!opener|(?:or|and|for|to|is|with)\b)"
)
_ARTICLE = re.compile(r"^(?:(?:a|an|the|some|your|my|and|or|use|pair of)\s+)+")
_LEAD_IN = re.compile(r"^.*?(?::|\b(?:are|include|would be|use|need|try)\b)\s*:?", re.DOTALL)
_NOT_A_NAME = re.compile(r"\b(?:i|you|it|sorry|cannot|unable|unfortunately|none|sure|no)\b")
_FORBIDDEN = re.compile(r"(?:,? (?:but|and) )?\b(?:\w+n't|cannot|not|never|avoid) [^.;,]*")
_OWN_VERB = re.compile(r"([a-z]+(?: [a-z]+)??) (?:the|a|an|your|my) ")
_HEADING = re.compile(r"\s*(?:#+\s*(.+)|\*\*([^*]+)\*\*:?\s*)$")
_SECTION = re.compile(
    r"(?i)\b(?:objects|items|things|tools|steps|skills|notes?|tips?|avoid|answer)\b"
)
_AFTERTHOUGHT = re.compile(
    r"(?im)^[#* ]*(?:avoid|do not|don't|notes?|tips?|warning)\b[^\n]*[:*]\s*$"
)
_LONGEST_NAME = 4  # words


def parse_objects(reply: str, k: int) -> list[tuple[str, ...]]:
    """Up to k options, best first. An option of several names needs them together."""
    options = []
    for item in _items(reply, commas=True):
        head = _EXPLANATION.split(item, maxsplit=1)[0]
        for choice in re.split(r"\bor\b|/", head):
            names = tuple(filter(None, map(_clean_name, re.split(r"\band\b|&|\+|,", choice))))
            if names:
                options.append(names[:3])
    if not options:
        raise UnusableReplyError("The reply names no objects.")
    return list(dict.fromkeys(options))[:k]


def parse_actions(
    reply: str, predicates: Sequence[str], objects: Sequence[str] | None, *, any_verb: bool = False
) -> list[SubAction]:
    """Sub-actions whose verb is one of `predicates`, and whose object one of `objects` if given."""
    steps = []
    for item in _items(reply, commas=False):
        item = _FORBIDDEN.sub("", item)
        verbs = _find_verbs(item, predicates)
        own = _OWN_VERB.match(item) if any_verb else None
        if own and all(start for start, _, _ in verbs) and not _mentioned(own[1], objects or ()):
            verbs = [(0, own.end(1), own[1]), *(verb for verb in verbs if verb[0] > own.end(1))]
        for index, (start, end, predicate) in enumerate(verbs):
            following = verbs[index + 1][0] if index + 1 < len(verbs) else len(item)
            clause = item[end:following]
            if objects is None:
                head = _EXPLANATION.split(re.sub(r"^\s*(on|with|from|in)\b", "", clause))[0]
                names = list(filter(None, map(_clean_name, re.split(r"\band\b|,", head))))
            else:  # "hold the knife", else "knife: hold", else "hold and lift the knife"
                before = item[: verbs[0][0]] or item[:start]
                near = (_EXPLANATION.split(clause)[0], before, clause, item[end:])
                names = next(filter(None, (_mentioned(text, objects) for text in near)), [])
            part = re.search(r"\(([^()]*)\)", clause)
            steps += [SubAction(predicate, name, part and _clean_name(part[1])) for name in names]
    if not steps:
        raise UnusableReplyError("The reply pairs no verb from the predicate list with an object.")
    return list(dict.fromkeys(steps))[:40]


def without_thinking(reply: str) -> str:
    """What follows the reasoning, whose opening tag some servers put in the prompt instead."""
    return re.split(r"<think(?:ing)?>", re.split(r"</think(?:ing)?>", reply)[-1])[0]


def _under_headings(reply: str) -> str:
    """Sections under headings as a numbered list. A single heading is only a title."""
    lines = reply.splitlines()
    marks = [(line.strip().partition(" ")[0].count("#"), _HEADING.match(line)) for line in lines]
    levels = [level for level, heading in marks if heading]
    items = [level for level in levels if levels.count(level) > 1]
    titles = (heading[1] or heading[2] for _, heading in marks if heading)
    if not items or any(
        _SECTION.search(t) for t, at in zip(titles, levels, strict=True) if at == items[0]
    ):
        return reply
    listed: list[str] = []
    for line, (level, heading) in zip(lines, marks, strict=True):
        if heading and level == items[0]:
            title = _MARKER.sub("", (heading[1] or heading[2]).replace("*", ""))
            listed.append(f"1. {title}")
        elif listed and line.strip():
            listed.append(f"   - {_MARKER.sub('', line)}")
    return "\n".join(listed)


def _items(reply: str, *, commas: bool) -> list[str]:
    reply = without_thinking(reply).replace("’", "'")
    reply = _under_headings(_AFTERTHOUGHT.split(reply)[0].strip("\n") or reply)
    if (block := re.search(r"^\s*[\[{].*[\]}]", reply, re.DOTALL | re.MULTILINE)) is not None:
        try:
            return [item.lower().replace("_", " ") for item in _flatten(json.loads(block[0]))]
        except ValueError:
            if reply.lstrip().startswith(("{", '["', "[{", "```json")):
                raise UnusableReplyError("The reply's JSON is malformed.") from None
    lines = re.sub(r"\*\*|[`\"“”#]", "", reply).lower().replace("_", " ").splitlines()
    lines = [part for line in lines for part in re.split(r"(?<=\S)\s(?=\d[.)]\s)", line)]
    if listed := [line for line in lines if _MARKER.match(line)]:
        return _group_nested(listed)
    lines = [line for line in lines if line.strip() and not line.rstrip().endswith(":")]
    if not commas:
        return [part for line in lines for part in re.split(r"(?<=\w)[.;…]\s|\.\.\.|…", line)]
    if len(lines) != 1:
        return lines
    sentence = re.split(r"(?<!\.)\.\s", lines[0])[0]
    return re.split(r"[,;]", _LEAD_IN.sub("", sentence, count=1))


def _group_nested(listed: list[str]) -> list[str]:
    """Join each sub-bullet to its heading, where it counts as that item's explanation."""
    items: list[str] = []
    numbered = listed[0].lstrip()[0].isdigit()
    indent = len(listed[0]) - len(listed[0].lstrip())
    for line in listed:
        is_nested = len(line) - len(line.lstrip()) > indent or (
            numbered and not line.lstrip()[0].isdigit()
        )
        if is_nested:
            items[-1] += ": " + _MARKER.sub("", line)
        else:
            items.append(_MARKER.sub("", line))
    return items


def _flatten(value: Any) -> list[str]:
    if isinstance(value, list):
        return [item for element in value for item in _flatten(element)]
    if not isinstance(value, dict):
        return [value] if isinstance(value, str) else []
    if isinstance(name := value.get("object") or value.get("name"), str):
        verb = next((value[key] for key in ("action", "skill", "predicate") if key in value), "")
        return [f"{verb} {name}" + (f" ({value['part']})" if value.get("part") else "")]
    if lists := [item for item in value.values() if isinstance(item, list | dict)]:
        is_wrapper = len(value) == 1 or any(key.endswith(("objects", "actions")) for key in value)
        if is_wrapper:
            return _flatten(lists)
    return [f"{key}: {', '.join(_flatten(item))}" for key, item in value.items() if key != "error"]


def _clean_name(text: str) -> str | None:
    name = _ARTICLE.sub("", text.strip(" \t.,;:!?'*"))
    is_name = (
        re.fullmatch(r"(?:3d )?[^\W\d][\w '-]{1,60}", name) and len(name.split()) <= _LONGEST_NAME
    )
    return name if is_name and not _NOT_A_NAME.search(name) else None


def _mentioned(text: str, objects: Sequence[str]) -> list[str]:
    def occurs(phrase: str) -> bool:
        return any(re.search(rf"\b{re.escape(form)}(e?s)?\b", text) for form in noun_forms(phrase))

    whole = []
    for name in sorted(objects, key=len, reverse=True):  # "coffee cup" is no mention of "cup"
        if occurs(name):
            whole.append(name)
            text = text.replace(name, "…")
    whole.sort(key=objects.index)
    return whole or [name for name in objects if occurs(name.split()[-1])]


def _find_verbs(text: str, predicates: Sequence[str]) -> list[tuple[int, int, str]]:
    """Where predicates stand. "sit" counts for "sit on", but "take" not for "take photo"."""
    spelled = {predicate.lower().replace("_", " "): predicate for predicate in predicates}
    forms = {
        re.sub(r" (on|with|up)$", "", p): predicate for p, predicate in spelled.items()
    } | spelled
    pattern = "|".join(map(re.escape, sorted(forms, key=len, reverse=True)))
    matches = list(re.finditer(rf"(?<!\bthe )(?<!\ba )(?<!\()\b({pattern})\b", text))  # not nouns
    # In "hold the knife to cut bread", the second verb only explains.
    main = [match for match in matches if not text[: match.start()].endswith(" to ")]
    return [(match.start(), match.end(), forms[match[1]]) for match in main or matches[:1]]

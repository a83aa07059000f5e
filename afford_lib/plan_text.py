"""A plan as text that a person can edit, and that loses nothing.

    cut with: knife: blade | cut with: scissors: usefulness=0.4
    slice: apple: target=yes

A line is a need, and `|` separates its alternatives. `: name` is an object with no step of its own
there. A word that holds `:`, `|`, `=` or a line break is written in double quotes, as in JSON.
"""

import json
import re
from typing import Any

from afford_lib.errors import InputError

_STEP_FIELDS = ("which", "wording")
_KEYS = (*_STEP_FIELDS, "usefulness", "target", "refused", "order")
_FIELD = re.compile(
    rf'\s*(?:({"|".join(_KEYS)})\s*=\s*)?(?:("(?:[^"\\]|\\.)*")\s*(?=[:|]|$)|([^:|]*))([:|]?)'
)


def write(plan: dict[str, Any]) -> str:
    """`plan` is from `Plan.to_dict`."""
    steps = plan["sub_actions"]
    names = list(dict.fromkeys(name for need in plan["needs"] for name in need))
    is_in_order = list(steps) == sorted(steps, key=lambda step: names.index(step["object"]))
    written: set[str] = set()

    def alternative(name: str) -> str:
        if name in written:
            return f": {_quote(name)}"
        written.add(name)
        own = [
            [_quote(step[field]) for field in ("action", "object", "part") if step[field]]
            + [f"{key}={_quote(step[key])}" for key in _STEP_FIELDS if step[key] is not None]
            + [f"order={number}"] * (not is_in_order)
            for number, step in enumerate(steps, start=1)
            if step["object"] == name
        ] or [["", _quote(name)]]
        if name in plan["usefulness"]:
            own[0].append(f"usefulness={plan['usefulness'][name]!r}")
        own[0] += ["target=yes"] * (name in plan["targets"])
        return " | ".join(": ".join(fields) for fields in own)

    lines = [" | ".join(map(alternative, need)) for need in plan["needs"]]
    return "\n".join([*lines, *(f": {_quote(name)}: refused=yes" for name in plan["refused"])])


def read(text: str) -> dict[str, Any]:
    """The arguments of `Plan`."""
    plan: dict[str, Any] = {"needs": [], "targets": [], "refused": [], "usefulness": {}}
    steps: list[tuple[float, dict[str, str]]] = []
    for number, line in enumerate(text.splitlines(), start=1):
        need = []
        try:
            for words, options in _alternatives(line) if line.strip() else ():
                if len(words) not in (2, 3) or not all(words[1:]) or (words[2:] and not words[0]):
                    raise ValueError("write 'action: object', then ': part'")
                if _is_yes(options, "refused"):
                    plan["refused"].append(words[1])
                    continue
                need.append(words[1])
                if words[0]:
                    step = dict(zip(("action", "object", "part"), words, strict=False))
                    step |= {key: options[key] for key in _STEP_FIELDS if key in options}
                    steps.append((float(options.get("order", "inf")), step))
                if "usefulness" in options:
                    plan["usefulness"][words[1]] = _share(options["usefulness"])
                plan["targets"] += [words[1]] * _is_yes(options, "target")
        except ValueError as error:
            raise InputError(f"Plan line {number}: {error}.") from None
        plan["needs"] += [need] if need else []
    return plan | {"sub_actions": [step for _, step in sorted(steps, key=lambda pair: pair[0])]}


def _alternatives(line: str) -> list[tuple[list[str], dict[str, str]]]:
    found: list[tuple[list[str], dict[str, str]]] = [([], {})]
    for match in _FIELD.finditer(line):
        key, quoted, bare, end = match.groups()
        value = json.loads(quoted) if quoted else bare.strip()
        if key:
            found[-1][1][key] = value
        elif len(found[-1][0]) > 1 and not quoted and re.match(r"\w+=", value):
            raise ValueError(f"{value.partition('=')[0]} is none of {', '.join(_KEYS)}")
        else:
            found[-1][0].append(value)
        if not end:
            break
        found += [([], {})] * (end == "|")
    return found


def _is_yes(options: dict[str, str], key: str) -> bool:
    if options.get(key, "no") not in ("yes", "no"):
        raise ValueError(f"{key} is yes or no")
    return options.get(key) == "yes"


def _share(text: str) -> float:
    if not 0 <= (share := float(text)) <= 1:
        raise ValueError("usefulness is from 0 to 1")
    return share


def _quote(word: str) -> str:
    is_plain = (
        word and word == word.strip() and word.isprintable() and not re.search('[:|="]', word)
    )
    return word if is_plain else json.dumps(word, ensure_ascii=not word.isprintable())

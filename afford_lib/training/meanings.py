"""Which names a dataset's class answers to."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from afford_lib.datasets.outlines import Names
from afford_lib.reasoning import vocabulary

_LISTED = {
    names: [tuple(cell.split(", ")) for cell in cells]
    for names, *cells in vocabulary.rows(
        Path(__file__).with_name("meanings.txt").read_text(encoding="utf-8")
    )
}


@dataclass(frozen=True)
class Meaning:
    sure: Names  # the usual one first
    loose: Names = ()  # as an armchair may pass for a chair


@cache
def meaning_of(names: Names) -> Meaning:
    """Its first two names and the vocabulary's, but none that the vocabulary gives another object:
    a ("telephone", "phone") is no mobile phone."""
    if listed := _LISTED.get(";".join(names[:2])):
        return Meaning(*listed)
    entry = next(filter(None, map(vocabulary.find, names[:2])), None)
    own = [name for name in names[:2] if vocabulary.find(name) in (None, entry)]
    return Meaning(tuple(dict.fromkeys([*own, entry.name] if entry else own)))

"""How well each object of the vocabulary serves an instruction."""

import math
import re
from collections import Counter
from functools import cached_property

import numpy as np

from afford_lib.encoders.sentences import Sentences
from afford_lib.reasoning.mentions import FUNCTION_WORDS, tokenize
from afford_lib.reasoning.vocabulary import entries

# All wishes share a direction in the encoder's space, which says nothing of what is wished for.
_BARE_WISHES = (
    "I want to do something",
    "I need something",
    "I would like that",
    "I have to do this",
    "It is a problem",
)
_GENERAL_SHARE = 0.3
_WORD_WEIGHT = 0.25


def content_words(text: str) -> set[str]:
    """Crude stems, enough to match "typing" with "type"."""
    words = set(tokenize(text)) - FUNCTION_WORDS - {"want", "get"}
    return {re.sub(r"(?<=\w{3})(ing|es|s|e|y)$", "", word) for word in words}


class Ranker:
    def __init__(self, sentences: Sentences) -> None:
        self.sentences = sentences
        served = [(*entry.purposes, *entry.situations) for entry in entries()]
        self._phrases = sorted({phrase for phrases in served for phrase in phrases})
        position = {phrase: index for index, phrase in enumerate(self._phrases)}
        self._served = [[position[phrase] for phrase in phrases] for phrases in served]
        self._words = [content_words(phrase) for phrase in self._phrases]
        self._counts = Counter(word for words in self._words for word in words)

    def scores(self, instruction: str, general: str) -> np.ndarray:
        """One score an entry, about 0 to 1.

        `general` is the instruction with "something" for the things acted upon. It keeps the
        verb from being drowned: to rinse a cloth takes a sink, not a towel.
        """
        exact, loose = self._embed([instruction, general]) @ self._vectors.T
        match = exact + _GENERAL_SHARE * (loose - exact) + _WORD_WEIGHT * self._shared(general)
        best_two = [np.sort(match[served])[-2:] for served in self._served]
        return np.array([0.75 * pair[-1] + 0.25 * pair[0] for pair in best_two])

    def knows(self, word: str) -> bool:
        """Whether some purpose or situation uses the word."""
        return any(stem in self._counts for stem in content_words(word))

    def _shared(self, text: str) -> np.ndarray:
        """The share of the text's words, rare ones counting more, that each phrase has too."""
        rarity = {
            word: math.log(len(self._words) / self._counts.get(word, 1))
            for word in sorted(content_words(text))
        }
        shared = [sum(rarity[w] for w in rarity if w in words) for words in self._words]
        return np.array(shared) / max(sum(rarity.values()), 1)

    @cached_property
    def _vectors(self) -> np.ndarray:
        return self._embed(self._phrases)

    def _embed(self, texts: list[str]) -> np.ndarray:
        wish = self.sentences(_BARE_WISHES).mean(axis=0)
        vectors = self.sentences(texts)
        vectors = vectors - np.outer(vectors @ wish, wish) / (wish @ wish)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

"""Encoding the vocabulary ahead, so that a text tower loads only for a name that is new."""

from pathlib import Path

import numpy as np

from afford_lib.encoders.hardware import Hardware
from afford_lib.encoders.sentences import Sentences
from afford_lib.encoders.siglip import Siglip, caption
from afford_lib.reasoning import vocabulary
from afford_lib.settings import Settings


def ship_vectors() -> list[Path]:
    """Write the package's two files of text vectors, for the default models."""
    settings, entries = Settings(), vocabulary.entries()
    uses = [use for entry in entries for use in entry.uses]
    parts = {use.part for use in uses if use.part}
    names = {"object", *parts, *(name for entry in entries for name in entry.names)}
    words = {"", "use", *parts, *(e.name for e in entries), *(use.action for use in uses)}
    siglip, sentences = Siglip(settings.clip, Hardware.choose()), Sentences(settings.sentence_model)
    captions, texts = sorted(set(map(caption, names))), sorted({*words, *map(str, uses)})
    vectors = sentences(texts)
    rounded = (127 * vectors / np.abs(vectors).max(axis=1, keepdims=True)).round()
    return [
        # A few of SigLIP's channels are so large that a byte would blur the others.
        siglip.known.ship(captions, siglip.texts(captions).astype(np.float16)),
        sentences.known.ship(texts, rounded.astype(np.int8)),
    ]

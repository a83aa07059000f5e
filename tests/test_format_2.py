"""Tiny random networks stored in format 2 answer as they did. Never regenerate them."""

import pytest
import safetensors.torch
import torch
from conftest import ROOT

from afford_lib.encoders.eyes import Seen
from afford_lib.errors import ModelError
from afford_lib.grounding import instances
from afford_lib.grounding.decoder import ObjectDecoder
from afford_lib.localization.part_head import PartHead, Query
from afford_lib.reasoning.reader import Reader
from afford_lib.reasoning.reading import Answers
from afford_lib.storage.checkpoints import Checkpoint

STORED = ROOT / "tests/files/format2"
THEN = safetensors.torch.load_file(STORED / "answers.safetensors")
SEEN = Seen(THEN["vectors"], THEN["tokens"], THEN["pixels"])


def assert_as_then(name, now):
    torch.testing.assert_close(now, THEN[name], atol=0.02, rtol=0)


@torch.no_grad()
def test_a_grounder():
    decoder = Checkpoint(STORED / "objects.safetensors").build(ObjectDecoder)
    reading = decoder.read(SEEN)
    logits = decoder.enlarge(reading, decoder(reading, THEN["texts"]))
    assert_as_then("objects", logits)
    assert_as_then("same", decoder.same_object(reading.instances))
    texts, mask = THEN["texts"], THEN["mask"].numpy() > 0.5
    facts = instances.region_facts(
        reading, texts[0], logits[0], decoder.probed(reading, texts)[0], mask
    )
    assert_as_then("score", torch.tensor(decoder.log_odds(facts)))


@torch.no_grad()
def test_a_localizer():
    head = Checkpoint(STORED / "parts.safetensors").build(PartHead)
    query = Query(THEN["texts"], THEN["texts"][:2], THEN["mask"])
    assert_as_then("parts", head(head.prepare(SEEN), query))


@torch.no_grad()
def test_a_reader():
    reader = Checkpoint(STORED / "plans.safetensors").build(Reader)
    found = reader(torch.arange(36.0).sin().view(1, 3, 12), torch.zeros(1, 5, 2))
    assert found.recalled[0].tolist() == pytest.approx([0.010, 0.052, 0, 0.012, 0.487], abs=1e-3)


def test_a_reasoner_keeps_its_own_answers_as_the_vocabulary_grows():
    answers = Answers.named(names := ("kettle", "knife", "make tea"))
    assert answers.names == names
    assert answers.mentioned("fill the kettle").tolist() == [[1, 0], [0, 0], [0, 1]]
    assert Answers.named(Answers().names) == Answers()
    with pytest.raises(ModelError, match="theremin"):
        Answers.named(("knife", "theremin"))

"""The local reasoner's wording rules, with a stand-in for the sentence model."""

import zlib

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from afford_lib.reasoning import vocabulary
from afford_lib.reasoning.local import LocalReasoner

WORDS = (
    "the a my its of by on with and or to no not which part "
    "knife can back cup's handle cut hold need use x , ."
)
VECTORS = np.random.default_rng(0).normal(size=(997, 8)) / 8**0.5
REASONER = LocalReasoner(lambda texts: VECTORS[[zlib.crc32(t.encode()) % 997 for t in texts]], 3)


@settings(max_examples=200)
@given(st.lists(st.sampled_from(WORDS.split()), min_size=1, max_size=12).map(" ".join) | st.text())
@example("hold the " + "x" * 900)
def test_any_words_give_a_plan_with_a_step_for_each_object(instruction):
    plan = REASONER(instruction)
    assert {step.object for step in plan.sub_actions} == set(plan.objects)


def test_the_vocabulary_is_broad_and_its_situations_name_its_objects():
    names = [entry.name for entry in vocabulary.entries()]
    assert len(set(names)) == len(names) > 300
    helpers = {n for _, row in vocabulary._rows(vocabulary._SITUATIONS) for n in row.split(", ")}
    assert helpers <= set(names)

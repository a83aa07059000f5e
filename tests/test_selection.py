import numpy as np
import pydantic
import pytest

import afford_lib as al
from afford_lib.grounding import selection
from afford_lib.grounding.eq3 import equation_3


def test_equation_3():
    chances = equation_3(np.array([[0.3, 0.2], [0.2, 0.2], [0.1, 0.3]]), alpha=0.1)
    assert chances.max(axis=1) == pytest.approx([0.731, 0.5, 0.881], abs=1e-3)


def regions(**scores):
    return [al.Region.from_mask(name, score, np.ones((2, 2))) for name, score in scores.items()]


def test_a_target_shows_only_beside_its_tool():
    parsed = al.Plan.parse("cut with: knife\nslice: apple")
    plan = al.Plan(parsed.sub_actions, parsed.needs, targets=["apple"])
    assert selection.above(0.5, regions(apple=0.9, knife=0.1), plan) == []
    assert len(selection.above(0.5, regions(apple=0.9, knife=0.6), plan)) == 2


@pytest.mark.parametrize(
    "changes",
    [
        {"treshold": 1},
        {"k": 0},
        {"object_prompt": "What?"},
        {"llm_base_url": "x"},
        {"use_objects": False},
    ],
)
def test_bad_settings(changes):
    with pytest.raises(pydantic.ValidationError, match=next(iter(changes))):
        al.Settings().replace(**changes)


def test_the_papers_settings():
    paper = al.Settings.paper("run")
    assert (paper.llm, paper.k, paper.temperature, paper.selection) == ("gpt-4", 3, 0.1, "eq3")
    assert (paper.proposals, paper.localizer_input) == ("automatic", "masked")
    assert al.Settings().llm is None

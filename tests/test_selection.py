import numpy as np
import pydantic
import pytest

import afford_lib as al
from afford_lib.grounding.score import Classes
from afford_lib.grounding.select import Candidates, rank, select

MASKS = np.eye(3, dtype=bool)[:, None, :]


def choose(similarity, plan, classes, **settings):
    chosen = al.Settings(**settings)
    ranked = rank(Candidates(MASKS, np.array(similarity), classes, (10, 30)), plan, chosen)
    return [(r.object, round(r.score, 2), r.box[0]) for r in select(ranked, plan, chosen)]


def test_equation_3():
    plan = al.Plan.parse("hold: cup | hold: jug")
    similarity = [[0.3, 0.2], [0.2, 0.2], [0.1, 0.3]]
    found = choose(similarity, plan, Classes.alone(plan.objects), selection="eq3", threshold=0.6)
    assert found == [("jug", 0.88, 20), ("cup", 0.73, 0)]


CLASSES = Classes(["knife", "apple", "wall"], ["knife", "apple"], np.eye(3, 2, dtype=bool))
KNIFE, APPLE, WALL = np.eye(3) * 0.2


def test_the_default_can_say_none_and_weighs_usefulness():
    plan = al.Plan(
        al.Plan.parse("hold: knife | hold: apple").sub_actions, usefulness={"apple": 0.5}
    )
    assert choose([WALL] * 3, plan, CLASSES) == []
    assert choose([APPLE, WALL, KNIFE], plan, CLASSES) == [("knife", 1, 20), ("apple", 0.5, 0)]


def test_a_target_shows_only_beside_its_tool():
    parsed = al.Plan.parse("cut with: knife\nslice: apple")
    plan = al.Plan(parsed.sub_actions, parsed.needs, targets=["apple"])
    assert choose([APPLE, WALL, WALL], plan, CLASSES) == []
    assert [name for name, *_ in choose([APPLE, WALL, KNIFE], plan, CLASSES)] == ["knife", "apple"]


def test_without_objects_the_n_most_similar_are_kept():
    settings = {"use_objects": False, "proposals": "grid", "localizer_input": "masked"}
    found = choose(
        [[0.1], [0.3], [0.2]],
        al.Plan(()),
        Classes.of_instruction("x"),
        masks_without_objects=2,
        **settings,
    )
    assert [left for *_, left in found] == [10, 20]


def test_a_plan_as_text_and_as_a_dict():
    text = "cut with: knife: blade | cut with: scissors\nhold: apple"
    plan = al.Plan.parse(text)
    assert plan.objects == ["knife", "apple", "scissors"] and plan.to_text() == text
    assert al.Plan(**plan.to_dict()) == plan
    with pytest.raises(al.InputError, match="line 2"):
        al.Plan.parse("hold: cup\nknife")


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

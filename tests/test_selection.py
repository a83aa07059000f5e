"""What the picture makes of a plan, with a scripted grounder on a drawn scene."""

import numpy as np
import pydantic
import pytest

import afford_lib as al
from afford_lib.grounding.eq3 import equation_3
from afford_lib.grounding.one_pass import OnePass

# name, score, left, top, side, colour
SCENE = [
    ("cup", 0.9, 10, 60, 20, (200, 30, 30)),
    ("cup", 0.8, 70, 10, 30, (30, 60, 200)),
    ("cup", 0.7, 130, 40, 12, (245, 245, 245)),
    ("laptop", 0.9, 150, 40, 40, (20, 20, 20)),
    ("tablet", 0.6, 150, 40, 38, (20, 20, 20)),  # the laptop again
    ("knife", 0.1, 40, 85, 10, (120, 120, 120)),
]
PHOTO = np.full((100, 200, 3), (40, 160, 60), np.uint8)
for _, _, left, top, side, colour in SCENE:
    PHOTO[top : top + side, left : left + side] = colour


def scripted(image, plan):
    for name, score, left, top, side, _ in SCENE:
        mask = np.zeros((100, 200), bool)
        mask[top : top + side, left : left + side] = True
        if name in plan.objects:
            yield al.Region.from_mask(name, score, mask)


def upper_halves(image, step, regions):
    heat = np.zeros((100, 200))
    for left, top, right, bottom in (region.box for region in regions):
        heat[top : (top + bottom) // 2, left:right] = 1 - left / 200
    return heat


def show(text):
    model = al.WorldAfford(grounder=scripted, localizer=upper_halves)
    return model.predict(PHOTO, "x", plan=al.Plan.parse(text))


@pytest.mark.parametrize(
    ("which", "lefts"),
    [
        *[("leftmost", [10]), ("right", [130]), ("centre", [70]), ("upper", [70])],
        *[("bottom", [10]), ("biggest", [70]), ("little", [130]), ("near the laptop", [130])],
        *[("red", [10]), ("navy", [70]), ("white", [130]), ("yellow", []), ("blue, left", [70])],
    ],
)
def test_one_instance_is_picked(which, lefts):
    result = show(f"hold: cup: which={which}")
    assert [region.box[0] for region in result.regions] == lefts
    assert not result.heatmap[:, 150:].any()


def test_what_is_refused_stays_dark_under_any_name():
    assert show("hold: tablet").found
    result = show("hold: tablet | hold: cup\n: laptop: refused=yes")
    assert {region.object for region in result.regions} == {"cup"}


def test_a_target_shows_only_beside_its_tool():
    assert not show("cut with: knife\nbreak: cup: target=yes").found
    assert len(show("hit with: laptop\nbreak: cup: target=yes").regions) == 4


class ScriptedFinder:
    def find(self, photo, plan):
        found = [scripted(photo, al.Plan.parse(f"hold: {name}")) for name in plan.objects]
        return [[(region.score, region.mask) for region in regions] for regions in found]


@pytest.mark.parametrize(
    ("text", "laptop"),
    [
        ("hold: cup | hold: laptop: usefulness=0.5", 0.45 * 0.5),
        ("hold: kettle | hold: laptop: usefulness=0.5", 0.45),  # nothing better is in view
        ("hold: cup\nhold: laptop: usefulness=0.5", 0.45),  # both are needed
        ("hold: cup | hold: laptop: usefulness=0.5\n: mug: refused=yes", 0.45),
        ("hold: cup: which=yellow | hold: laptop: usefulness=0.5", 0.45),
    ],
)
def test_a_stand_in_fades_beside_a_better_answer(text, laptop):
    scores = {}
    for region in OnePass(ScriptedFinder())(PHOTO, al.Plan.parse(text)):
        scores.setdefault(region.object, []).append(region.score)
    assert scores["laptop"] == pytest.approx([laptop])
    assert "cup" not in text or scores["cup"] == pytest.approx([0.9, 0.8, 0.7])


def test_status():
    plans = ("hold: cup", "hold: knife", ": cup: refused=yes", "")
    assert [show(plan).status for plan in plans] == ["found", "absent", "absent", "not understood"]


def test_each_region_has_its_own_part_and_point():
    result = show("hold: cup")
    assert [region.part_mask.sum() for region in result.regions] == [200, 450, 72]
    assert np.array_equal(result.mask, np.any([r.part_mask for r in result.regions], axis=0))
    for region in result.regions:
        x, y = region.point
        assert region.part_mask[y - 2 : y + 3, x - 2 : x + 3].all()
    assert not show("hold: knife").mask.any()


def test_equation_3():
    chances = equation_3(np.array([[0.3, 0.2], [0.2, 0.2], [0.1, 0.3]]), alpha=0.1)
    assert chances.max(axis=1) == pytest.approx([0.731, 0.5, 0.881], abs=1e-3)


@pytest.mark.parametrize(
    "changes",
    [
        {"treshold": 1},
        {"k": 0},
        {"object_prompt": "What?"},
        {"llm_base_url": "x"},
        {"llm_sees_photo": True},
        {"use_objects": False},
    ],
)
def test_bad_settings(changes):
    with pytest.raises(pydantic.ValidationError, match=next(iter(changes))):
        al.Settings().replace(**changes)


def test_the_papers_settings():
    paper = al.Settings.paper("run")
    assert (paper.prompting, paper.k, paper.temperature, paper.selection) == (
        "chain",
        3,
        0.1,
        "eq3",
    )
    assert (paper.proposals, paper.localizer_input) == ("automatic", "masked")
    assert al.Settings().llm is None


def test_each_need_and_step_picks_its_own_instance():
    both = show("hold: cup: which=left | wash: cup: which=right\nopen: laptop: which=left")
    assert sorted(region.box[0] for region in both.regions) == [10, 130, 150]
    beside = show("hold: cup: which=near laptop\nwipe: laptop: target=yes")
    assert [region.box[0] for region in beside.regions] == [150, 130]
    assert not show("hold: cup: which=near laptop, yellow").found


def test_a_refusal_does_not_darken_an_ungrounded_photo():
    model = al.WorldAfford(al.Settings(localizer_input="entire"), localizer=upper_halves)
    assert model.predict(PHOTO, "x", plan=al.Plan.parse("hold: cup\n: jug: refused=yes")).found

"""Replacing stages. With all three replaced, no model may be needed."""

import numpy as np
import pytest
import torch
from conftest import COFFEE, SAMPLE
from PIL import Image

import afford_lib as al
from afford_lib.encoders.weights import Weights


def wants_a_cup(instruction, image):
    return al.Plan.parse("hold: cup | hold: jug" if "sit" not in instruction else "sit on: chair")


def left_half(image, plan):
    mask = np.zeros((image.height, image.width), bool)
    mask[:, : image.width // 2] = True
    return [al.Region.from_mask("cup", 0.6, mask), al.Region.from_mask("jug", 0.05, ~mask)]


def top_of_it(image, step, regions):
    return regions[0].mask * np.linspace(1, 0.1, image.height)[:, None]


@pytest.fixture
def own(monkeypatch):
    monkeypatch.setattr(Weights, "path", property(lambda w: pytest.fail(f"{w.name} was needed")))
    return al.WorldAfford(reasoner=wants_a_cup, grounder=left_half, localizer=top_of_it)


def test_three_callables_make_a_prediction(own):
    result = own.predict(COFFEE, "drink")
    assert [(r.object, r.score, r.box) for r in result.regions] == [("cup", 0.6, (0, 0, 300, 400))]
    assert [step.peak for step in result.steps] == [(0, 0), None]
    assert result.heatmap[0, 0] == 1 and not result.heatmap[:, 300:].any()
    assert own.with_settings(threshold=0.01).predict(COFFEE, "drink").foreground.all()
    assert not own.with_settings(threshold=0.7).predict(COFFEE, "drink").found
    assert own.identities()["grounder"] == "left_half"


def test_a_region_that_was_not_asked_for_is_rejected(own):
    result = own.predict(COFFEE, "sit")
    assert not result.found and [region.object for region in result.rejected] == ["cup", "jug"]


def test_stages_get_the_upright_full_size_photo_to_keep(own):
    seen = []

    def scribble(instruction, image):
        seen.append(image and (image.size, image.getpixel((0, 0))))
        if image:
            image.paste("red", (0, 0, 9, 9))
        return wants_a_cup(instruction, image)

    def look(image, plan):
        seen.append((plan.instruction, image.getpixel((0, 0))))
        return [al.Region.from_mask("cup", torch.tensor(0.5), torch.ones(4, 2) * 0.9)]

    photo = Image.new("RGB", (3000, 1500), (1, 2, 3))
    photo.getexif()[274] = 6
    model = own.with_stages(reasoner=scribble, grounder=look)
    model.plan("drink")
    assert model.predict(photo, "drink").regions[0].box == (0, 0, 1500, 3000)
    assert seen == [None, ((1500, 3000), (1, 2, 3)), ("drink", (1, 2, 3))]


@pytest.mark.parametrize(
    ("stage", "returned", "cause"),
    [
        ("reasoner", "hold: cup", "must return a Plan.*not str"),
        ("grounder", None, "list of Region.from_mask.*not NoneType"),
        ("grounder", [np.ones((4, 6))], "not list of ndarray"),
        ("grounder", [al.Region.from_mask("cup", 1, np.ones((60, 40)))], "40×60.*600×400"),
        ("localizer", None, "is NoneType, not a 2-D array"),
        ("localizer", np.ones((1, 40, 60)), r"\(1, 40, 60\), not \(height, width\)"),
        ("localizer", np.ones((60, 40)), "proportions.*40×60"),
        ("localizer", np.full((40, 60), np.nan), "NaN"),
    ],
)
def test_a_wrong_return_names_its_stage(own, stage, returned, cause):
    with pytest.raises(al.StageError, match=f"The {stage} <lambda> .*{cause}"):
        own.with_stages(**{stage: lambda *_: returned}).predict(COFFEE, "drink")


@pytest.mark.parametrize(("score", "mask"), [(7, np.eye(2)), (1, np.eye(2) - 5), ("a", np.eye(2))])
def test_unclear_scores_and_masks_are_refused(score, mask):
    with pytest.raises(al.InputError, match="grounder's"):
        al.Region.from_mask("cup", score, mask)


def test_logits_a_constant_and_zeros_from_a_localizer(own):
    def heat(values):
        return own.with_stages(localizer=lambda *_: values).predict(COFFEE, "drink")

    assert heat(-torch.arange(24.0, requires_grad=True).view(4, 6)).heatmap[0, 0] == 1
    assert heat(np.ones((4, 6))).heatmap.min() == 1
    assert not heat(np.zeros((4, 6))).found


def test_replaced_stages_work_in_every_study(own, scenes):
    data = al.load_dataset(scenes)
    by_stage = al.studies.errors_by_stage(own, data)
    assert by_stage["and true masks (no proposal errors)"]["iou"].min() > 0.6
    by_action = al.evaluate(own, SAMPLE / "weak")
    assert by_action["nss"].notna().all()
    swept = al.studies.selection_scores(own, data[:1], threshold=[0.01, 0.5, 0.9])
    assert swept["recall"].tolist() == [1, 0, 0] and swept["false_not_found"].tolist() == [0, 0, 1]
    assert al.plots.cases(own, data, by_stage["end to end"]).axes
    assert al.plots.grounding(own.predict(COFFEE, "drink")).axes
    panel = al.explore(own, scenes / "images")
    panel.instruction.value = "drink"
    assert panel.result.regions[0].object == "cup"


def test_an_ablation_of_any_variants(own, scenes):
    variants = {"own": own, "strict": {"threshold": 0.9}, "centre": al.centre_prior}
    table = al.ablate(variants, scenes, measures=["false_not_found"])
    assert table["false_not_found"].str[:4].tolist() == ["0.00", "1.00", "0.00"]
    assert table["Δ false_not_found"].str[:4].tolist() == ["", "1.00", "0.00"]


def test_table_4_takes_the_actions_and_the_objects_out_of_the_plan(own):
    paper = own.with_settings(proposals="grid", localizer_input="masked")
    rows = {
        "LMA": paper.with_settings(use_objects=False),
        "WCB + LMO": paper.with_settings(use_actions=False),
        "entire image": paper.with_stages(grounder=None).with_settings(localizer_input="entire"),
    }
    plans = {row: model.predict(COFFEE, "drink").plan for row, model in rows.items()}
    assert list(map(str, plans["LMA"].sub_actions)) == ["hold object"]
    assert list(map(str, plans["WCB + LMO"].sub_actions)) == ["use somehow cup", "use somehow jug"]
    assert rows["entire image"].predict(COFFEE, "drink").foreground.all()


@pytest.mark.real
@pytest.mark.parametrize("stage", ["reasoner", "grounder", "localizer"])
def test_wrapping_a_built_in_stage_changes_nothing(model, stage):
    wrapped = model.with_stages(**{stage: lambda *given: getattr(model, stage)(*given)})
    ours, theirs = (m.predict(COFFEE, "I want to stir my coffee") for m in (model, wrapped))
    assert ours.found and np.array_equal(ours.heatmap, theirs.heatmap)


@pytest.mark.real
def test_our_localizer_keeps_to_another_grounders_regions(model):
    own = model.with_settings(sam="nobody/sam", outlines="sam").with_stages(grounder=left_half)
    result = own.predict(COFFEE, "hold the cup")
    assert result.steps[0].peak[0] < 300 and result.heatmap[:, 330:].max() < 0.1
    assert "sam" not in own.identities()

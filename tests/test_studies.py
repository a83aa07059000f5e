"""The values in the studies' tables, on scenes whose answers can be worked out by hand."""

import numpy as np
import pytest
from PIL import Image

import afford_lib as al

QUARTERS = np.arange(4).repeat(10)[None].repeat(40, axis=0)  # four upright stripes


@pytest.fixture
def stripes(tmp_path):
    """The cup is the first stripe, but the reasoner asks for a jug unless it hears "cup"."""
    Image.fromarray(np.uint8(QUARTERS == 0) * 255).save(tmp_path / "mask.png")
    samples = []
    for seed, text in enumerate(("the cup", "drink")):
        noise = np.random.default_rng(seed).integers(256, size=(40, 40, 3), dtype=np.uint8)
        Image.fromarray(noise).save(path := tmp_path / f"{seed}.png")
        samples.append(al.Sample(path, text, tmp_path / "mask.png", objects=("cup",)))
    return al.Dataset("stripes", samples)


@pytest.fixture
def own():
    def ground(image, plan):
        regions = (
            ("cup", 0.9, QUARTERS < 2),
            ("cup", 0.4, QUARTERS == 2),
            ("jug", 0.9, QUARTERS == 3),
        )
        return [al.Region.from_mask(*region) for region in regions]

    return al.WorldAfford(
        reasoner=lambda text, _: al.Plan.parse("hold: cup" if "cup" in text else "hold: jug"),
        grounder=ground,
        localizer=lambda image, step, regions: regions[0].mask,
    )


def test_errors_by_stage(own, stripes):
    ious = [rows["iou"].mean() for rows in al.studies.errors_by_stage(own, stripes).values()]
    assert ious == pytest.approx([1 / 6, 1 / 3, 1 / 2, 1], abs=0.01)


def test_thresholds(own, stripes):
    swept = al.studies.selection_scores(own, stripes[:1], threshold=[0.3, 0.5, 0.95])
    assert swept["iou"].tolist() == pytest.approx([1 / 3, 1 / 2, 0])
    assert al.studies.best_selection(swept) == {"threshold": 0.5}


def test_an_ablation(own, stripes):
    table = al.ablate({"own": own, "strict": {"threshold": 0.5}}, stripes, measures=["iou"])
    assert table["iou"].str[:4].tolist() == ["0.17", "0.25"]
    assert table.at["strict", "Δ iou"].startswith("0.08")


@pytest.mark.parametrize(
    ("offered", "accepted", "is_right"),
    [("marker", "pencil;marker", True), ("marker", "pencil", False), ("pen", "pencil", False)],
)
def test_only_an_accepted_stand_in_may_share_the_refused_name(
    own, tmp_path, offered, accepted, is_right
):
    table = tmp_path / "refusals.csv"
    table.write_text(f"instruction,kind,objects,never\nno pen,refusal,{accepted},pen\n")
    plan = al.Plan.parse(f"write with: pencil | write with: {offered}")
    model = own.with_stages(reasoner=lambda instruction, image: plan)
    assert al.studies.check_plans(model, table)["right"].tolist() == [is_right]


def test_plans_are_checked_and_a_missing_reply_is_wrong(own, tmp_path):
    table = tmp_path / "wishes.csv"
    table.write_text("instruction,objects\nthe cup,cup\ndrink,cup\nmore,jug\n")
    assert al.studies.check_plans(own, table, "wish", 2)["first"].tolist() == [True, False]
    replaying = al.WorldAfford(al.Settings(llm="nobody", llm_replay_only=True))
    checked = al.studies.check_plans(replaying, table)
    assert checked["failed"].all() and not checked["first"].any()

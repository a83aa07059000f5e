"""The main job, on the real models."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest
from conftest import COFFEE, NASTY, ROOT, SAMPLE
from PIL import Image

import afford_lib as al

pytestmark = pytest.mark.real


def inside(peak, left, top, right, bottom):
    return left <= peak[0] <= right and top <= peak[1] <= bottom


def test_an_unnamed_tool_is_found(model):
    result = model.predict(COFFEE, "I want to stir my coffee")
    assert result.found and result.heatmap.shape == result.foreground.shape == (400, 600)
    assert (result.heatmap.dtype, result.heatmap.max()) == (
        np.float32,
        1,
    ) and result.heatmap.min() >= 0
    assert result.regions[0].object == "spoon" and inside(result.steps[0].peak, 315, 60, 430, 330)


def test_actions_light_different_parts(model):
    plan = al.Plan.parse("grip: cup: handle | drink from: cup: rim")
    handle, rim = model.predict(COFFEE, "drink", plan=plan).steps
    assert inside(handle.peak, 190, 225, 262, 310) and inside(rim.peak, 165, 10, 415, 200)


@pytest.mark.parametrize("instruction", ["I am thirsty", "pick up the cup"])
def test_the_point_is_on_the_part_that_its_label_names(model, instruction):
    result = model.predict(COFFEE, instruction)
    cup = result.regions[0]
    assert result.step_of(cup).part == "handle" and inside(cup.point, 190, 225, 262, 310)


def test_alternatives_and_unmet_needs(model):
    plan = al.Plan.parse("ride: bicycle | hold: cup\nscoop: spoon\nopen: umbrella")
    result = model.predict(COFFEE, "all of it", plan=plan)
    assert [step.peak is not None for step in result.steps] == [False, True, True, False]
    assert result.unmet == [("umbrella",)]


@pytest.mark.parametrize(
    ("instruction", "status"),
    [
        ("I want to sit down", "absent"),
        ("hold the hammer", "absent"),
        ("qwpo dkfj", "not understood"),
    ],
)
def test_nothing_serves(model, instruction, status):
    result = model.predict(COFFEE, instruction)
    assert result.status == status
    assert not (result.found or result.heatmap.any() or result.foreground.any())


def test_a_new_threshold_runs_no_backbone(model):
    first = model.predict(COFFEE, "I am thirsty")
    eyes = model.grounder.finder.eyes
    assert model.localizer.head.eyes is eyes
    with ExitStack() as hooks:
        for layer in (*eyes.siglip.vision.modules(), *eyes.dino.network.modules()):
            hooks.enter_context(layer.register_forward_hook(lambda *_: pytest.fail("it ran")))
        model.with_settings(threshold=0.01).predict(COFFEE, "I am thirsty")
    assert len(model.with_settings(threshold=0.01).predict(COFFEE, "I am thirsty").regions) >= len(
        first.regions
    )
    assert not model.with_settings(threshold=1).predict(COFFEE, "I am thirsty").found
    assert np.array_equal(model.predict(Image.open(COFFEE), "I am thirsty").heatmap, first.heatmap)


@pytest.mark.parametrize("size", [(1, 1), (2000, 3)])
def test_tiny_and_thin_photos(model, size):
    result = model.with_settings(threshold=0).predict(
        Image.open(COFFEE).resize(size), "hold the wood"
    )
    assert result.heatmap.shape == size[::-1] and np.isfinite(result.heatmap).all()
    assert result.found == result.heatmap.any() and "img" in result._repr_html_()


@pytest.mark.parametrize(
    ("text", "cause"), [(" \n", "blank"), ("x" * 1001, "limit"), (None, "text")], ids=range(3)
)
def test_bad_instructions(model, text, cause):
    with pytest.raises(al.InputError, match=cause):
        model.predict(COFFEE, text)


def test_text_stays_text_when_shown_and_saved(model, tmp_path):
    result = model.predict(COFFEE, NASTY + r" $\frac$", plan=al.Plan([al.SubAction(NASTY, "cup")]))
    assert "<script>" not in result._repr_html_()
    al.plots.predictions([result]).savefig(tmp_path / "figure.png")
    folder = result.save(tmp_path / "saved")
    saved = json.loads((folder / "prediction.json").read_text())
    assert (
        saved["peaks"][0]["action"] == NASTY
        and tuple(saved["peaks"][0]["peak"]) == result.steps[0].peak
    )
    assert np.array_equal(np.load(folder / "heatmap.npy"), result.heatmap)
    with pytest.raises(FileExistsError):
        result.save(folder)


def test_labels_reach_the_model_only_when_asked(model):
    (sample,) = al.load_dataset(SAMPLE / "scenes")[:1]
    lying = al.Dataset(
        "x", [al.Sample(sample.image, "I want to sit down", sample.mask, objects=("spoon",))]
    )
    assert not al.evaluate(model, lying)["found"][0]
    assert al.evaluate(model, lying, given="mask")["iou"][0] > 0.7


def test_it_works_offline_and_loads_neither_sam_nor_the_text_tower(model, tmp_path):
    model.predict(COFFEE, "I am thirsty")
    program = (
        "import sys, afford_lib as al\n"
        "model = al.WorldAfford()\n"
        "assert not {'lightning', 'ipywidgets', 'openai', 'open_clip'} & set(sys.modules)\n"
        f"assert model.predict({str(COFFEE)!r}, 'grip the cup').found\n"
        "assert 'text' not in vars(model.grounder.finder.eyes.siglip)\n"
        "assert 'segment_anything' not in sys.modules"
    )
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "AFFORD_CACHE": str(tmp_path)}
    assert subprocess.run([sys.executable, "-c", program], env=offline).returncode == 0


def test_what_ships_is_small():
    sizes = [path.stat().st_size for path in (ROOT / "afford_lib").rglob("*.safetensors")]
    assert len(sizes) == 5 and max(sizes) < 15e6 and sum(sizes) < 25e6


def test_one_region_for_each_object_whatever_it_is_called(model):
    plan = al.Plan.parse("hold: cup: handle | hold: mug: handle")
    twice = np.hstack([np.array(Image.open(COFFEE))] * 2)
    left, right = sorted(model.predict(twice, "x", plan=plan).regions, key=lambda r: r.box)
    assert inside(left.point, 190, 225, 262, 310) and inside(right.point, 790, 225, 862, 310)
    (chosen,) = model.predict(twice, "hold the cup on the right").regions
    assert chosen.box[0] > 600


def test_a_long_object_is_one_region(model):
    whole = model.predict(SAMPLE / "garage/garage.jpg", "ride the motorcycle").regions[0]
    assert whole.box[0] < 130 and whole.box[2] > 660


def test_sam_redraws_outlines_on_request(model):
    plain = model.predict(COFFEE, "hold the cup").regions[0]
    (sharp,) = (
        model.with_settings(outlines="sam", sam_side=256).predict(COFFEE, "hold the cup").regions
    )
    assert (
        sharp.score == plain.score and 0.5 < al.metrics.overlap(sharp.mask, plain.mask)["iou"] < 1
    )

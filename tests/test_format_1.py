"""What release 0.1.0 (commit 37eb2df) stored opens whole. Never regenerate these files."""

import json
import shutil

import numpy as np
import pytest
from conftest import ROOT

import afford_lib as al
from afford_lib.datasets.annotations import read_annotations

STORED = ROOT / "tests/files/format1"
PHOTO = STORED / "annotated/coffee.jpg"


def test_a_swept_training_run(tmp_path):
    (row,) = al.load_runs(STORED).itertuples()
    assert (row.kind, row.beta, row.epochs, row.seed) == ("training", 0.88, 2, 0)
    assert row.run.table("curves")["epoch"].tolist() == [1, 2]
    assert al.summarize(row.run.scores).at["kld", "samples"] == 3
    assert "epoch 2/2" in al.export_html(STORED, tmp_path / "page.html").read_text()


def assert_same_map(name, **settings):
    model = al.WorldAfford(al.Settings(precision="fp32", **settings))
    expected = np.load(STORED / f"{name}_hold.npy")
    np.testing.assert_allclose(model.localize_action(PHOTO, "hold"), expected, atol=0.01)
    return model


def test_the_papers_checkpoint():
    assert_same_map("run", localizer=STORED / "run", backbone=STORED / "backbone")


@pytest.mark.real
def test_a_text_checkpoint():
    model = assert_same_map("text_head", localizer=STORED / "text_head.safetensors")
    assert model.predict(PHOTO, "hold the cup").found


def test_annotations(tmp_path):
    folder = shutil.copytree(STORED / "annotated", tmp_path / "annotated")
    before = [sample.truth() for sample in al.load_dataset(folder)]
    al.annotate(folder)
    stirring, sitting, unfinished = read_annotations(folder).photos["coffee.jpg"]
    assert [(o.name, o.affordance_type, o.points) for o in stirring.objects] == [
        ("cup", "handheld", [(57, 68), (60, 62)]),
        ("spoon", "operable", [(102, 22)]),
    ]
    assert sitting.nothing_serves and unfinished.instruction == "half done"
    assert np.array_equal([sample.truth() for sample in al.load_dataset(folder)], before)


def test_a_prediction():
    saved = json.loads((STORED / "prediction/prediction.json").read_text())
    assert al.Plan(**saved["plan"]).objects[0] == "spoon"
    assert al.Settings(**saved["settings"]).precision == "fp32"
    assert np.load(STORED / "prediction/heatmap.npy").shape == (saved["height"], saved["width"])


def test_replies():
    server = {"llm": "scripted", "llm_base_url": "http://127.0.0.1:8731/v1"}
    plan = al.WorldAfford(al.Settings(llm_replies=STORED / "replies", **server)).plan("I am tired")
    assert plan.needs == (("chair", "blanket"), ("chair", "pillows"))
    assert str(plan.sub_actions[0]) == "sit_on chair (seat)"

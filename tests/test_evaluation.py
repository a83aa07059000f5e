import numpy as np
import pytest
import torch
from conftest import NASTY, SAMPLE
from PIL import Image
from test_stages import left_half, top_of_it, wants_a_cup

import afford_lib as al


def test_a_folder_of_perfect_maps(scenes):
    scores = al.evaluate(scenes / "masks", scenes)
    means = al.summarize(scores)["mean"]
    assert means[
        ["kld", "sim", "hit", "absent_accuracy", "false_not_found"]
    ].tolist() == pytest.approx([0, 1, 1, 1, 0], abs=1e-6)
    assert scores["kld"].isna().sum() == 3


def test_a_missing_or_coloured_map_is_named(scenes, tmp_path):
    maps = tmp_path / "maps"
    maps.mkdir()
    with pytest.raises(al.InputError, match="row 2: .* 0 maps named coffee-0"):
        al.evaluate(maps, scenes)
    Image.open(scenes / "images/coffee.jpg").save(maps / "coffee-0.png")
    with pytest.raises(al.InputError, match="in colour"):
        al.evaluate(maps, scenes)


def test_every_file_is_checked_before_the_first_answer(scenes):
    (scenes / "images/cat.jpg").write_bytes(b"")
    Image.new("L", (10, 99)).save(scenes / "masks/astronaut-5.png")
    with pytest.raises(al.InputError, match=r"(?s)row 7: .*10×99.*row 8: .*empty"):
        al.evaluate(lambda *_: pytest.fail("it started"), scenes)


def test_an_unnamed_function_is_never_replayed(scenes):
    assert al.evaluate(lambda *_: np.zeros((9, 9)), scenes)["found"].sum() == 0
    assert al.evaluate(lambda *_: np.eye(9), scenes)["found"].sum() == 7


def test_a_saved_run_gives_its_scores_back(scenes, tmp_path):
    scores = al.evaluate(al.centre_prior, scenes)
    run = al.save_run(scores, NASTY, tmp_path / "results")
    assert run.folder.parent == tmp_path / "results"
    assert al.compare(run.scores, scores)["mean"].abs().max() < 1e-4
    assert run.record["dataset"]["fingerprint"] == al.load_dataset(scenes).fingerprint
    assert al.save_run(al.evaluate(al.uniform, scenes), NASTY, tmp_path / "results") != run


def test_agd20k_is_evaluated_by_action_label():
    asked = []
    al.evaluate(lambda _, text: asked.append(text) or np.eye(4), SAMPLE / "weak")
    assert asked == ["hold", "take_photo", "wear"]


def test_a_column_means_one_thing_for_every_method(scenes):
    model = al.WorldAfford(reasoner=wants_a_cup, grounder=left_half, localizer=top_of_it)
    direct = al.evaluate(model, scenes)
    assert al.evaluate(model.predict, scenes).equals(direct)
    bare = al.evaluate(lambda *given: model.predict(*given).heatmap, scenes)
    assert bare["iou"].isna().all() and bare["kld"].equals(direct["kld"])


def test_a_rivals_tensor_is_read(scenes):
    tensor = torch.eye(8, dtype=torch.bfloat16, requires_grad=True)
    scores = [al.evaluate(lambda *_, m=m: m, scenes)["kld"] for m in (tensor, np.eye(8))]
    assert scores[0].equals(scores[1])


def test_a_run_under_the_home_folder_and_a_moved_one(scenes, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    run = al.save_run(al.evaluate(al.uniform, scenes), "x", folder="~/x")
    assert run.folder == tmp_path / "x"
    run.folder.rename(tmp_path / "y")
    with pytest.raises(al.InputError, match="no finished run"):
        run.table("scores")

import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import COFFEE, SAMPLE, wait_for
from PIL import Image

import afford_lib as al
from afford_lib.encoders.dino import Dino
from afford_lib.encoders.hardware import Hardware
from afford_lib.localization.locate import LocateHead
from afford_lib.storage import runs
from afford_lib.storage.cache import cache_folder
from afford_lib.storage.checkpoints import Checkpoint
from afford_lib.storage.images import load_photo, resize_map, resize_photo
from afford_lib.training import part_select
from afford_lib.training.recipes import make_recipe
from afford_lib.training.weak import WeakModule, keys_of

WEAK = SAMPLE / "weak"
pytestmark = pytest.mark.filterwarnings("ignore:The localizer or grounder")


@pytest.fixture
def small(tiny_backbone, tmp_path):
    sizes = {"side": 64, "epochs": 2, "batch_size": 4, "device": "cpu"}
    return {"backbone": tiny_backbone, "results": str(tmp_path / "results"), **sizes}


def weights(run):
    state = Checkpoint(run.folder / "weights.safetensors").state
    return torch.cat([state[name].flatten().float() for name in sorted(state)])


def test_the_head_has_the_papers_size_and_rates():
    head = LocateHead(384, 36)
    assert sum(p.numel() for p in head.parameters()) == pytest.approx(6.5e6, rel=0.01)
    (optimizer,), _ = WeakModule(head, make_recipe("locate")).configure_optimizers()
    rate = {id(p): group["lr"] for group in optimizer.param_groups for p in group["params"]}
    some = (
        head.egocentric[0].weight,
        head.egocentric[0].bias,
        head.mlp[1].weight,
        head.classify.bias,
    )
    assert [rate[id(p)] for p in some] == pytest.approx([0.001, 0.002, 0.01, 0.02])


def test_folding_the_norm_changes_nothing():
    head, keys = LocateHead(8, 2), torch.randn(1, 2, 2, 8)
    for values in head.mlp[0].parameters():
        torch.nn.init.normal_(values)
    torch.testing.assert_close(head._refine(keys), head.mlp(keys))


def test_part_select_picks_the_part_on_the_salient_object():
    hand, part, background = torch.eye(3) * 5
    exo = torch.stack([hand, part, background, background]).expand(2, 3, 4, 3)
    maps = torch.tensor([[1.0, 1, 1, 0], [0, 0, 0, 0]])[:, None].expand(2, 3, 4)
    ego = torch.stack([part, background, background, background]).expand(2, 4, 3)
    salient = torch.tensor([True, False, False, False]).expand(2, 4)
    selection = part_select.select_part(exo, maps, ego, salient)
    assert selection.valid.tolist() == [True, False] and torch.equal(selection.prototype[0], part)
    on_part, off_part = torch.eye(4)[:2, None].expand(2, 2, 4)
    assert part_select.prototype_loss(ego, on_part, selection) == 0
    assert part_select.prototype_loss(ego, off_part, selection) == 0.5


def test_concentration_is_the_spatial_variance():
    two_peaks = torch.zeros(1, 1, 2, 2)
    two_peaks[..., 0, :] = 1  # at x = -1 and 0
    assert part_select.concentration_loss(two_peaks).item() == pytest.approx(0.25, abs=0.002)


@pytest.mark.parametrize("features", ["live", "cached"])
def test_training_learns_and_is_seeded(small, tmp_path, features):
    small |= {"features": features, "epochs": 5}
    run = al.train(WEAK, **small)
    curves = run.table("curves")
    assert curves["egocentric"].iloc[-1] < curves["egocentric"].iloc[0] and len(run.scores) == 3
    assert torch.equal(
        weights(run), weights(al.train(WEAK, **small | {"results": tmp_path / "again"}))
    )
    assert not torch.equal(weights(run), weights(al.train(WEAK, seed=1, **small)))


def plant(folder, rng, colour):
    """Grey noise with a square of `colour`, and that square's mask."""
    pixels, mask = rng.integers(100, 156, (64, 64, 1)).repeat(3, 2), np.zeros((64, 64), np.uint8)
    top, left = 16 * rng.integers(3, size=2)
    mask[top : top + 32, left : left + 32] = 255
    pixels[mask > 0] = colour
    folder.mkdir(parents=True, exist_ok=True)
    name = f"{len(list(folder.iterdir()))}.png"
    Image.fromarray(np.uint8(pixels)).save(folder / name)
    return name, mask


def planted(root, invert=False):
    rng = np.random.default_rng(0)
    for action, colour in zip("abcdef", [*np.eye(3) * 255, *(1 - np.eye(3)) * 255], strict=True):
        for view in ("exocentric", "egocentric") * 8:
            plant(root / "trainset" / view / action / "thing", rng, colour)
        (truths := root / "valset/GT" / action / "thing").mkdir(parents=True)
        for _ in range(3):
            name, mask = plant(root / "valset/egocentric" / action / "thing", rng, colour)
            Image.fromarray(255 - mask if invert else mask).save(truths / name)
    return root


def test_training_puts_heat_on_a_planted_part(small, tmp_path):
    run = al.train(
        planted(tmp_path / "data"), features="cached", **small | {"epochs": 6, "side": 160}
    )
    assert run.scores["hit"].mean() > 0.7 and run.scores["nss"].mean() > 0.7  # chance: 0.25 and 0
    assert run.record["problem"] is None and "problem" not in al.summarize(run.scores)


def test_inverted_maps_are_named_in_the_record_and_every_table(small, tmp_path):
    data = planted(tmp_path / "data", invert=True)
    with pytest.warns(UserWarning, match="anti-correlated"):
        run = al.train(data, features="cached", **small | {"epochs": 6, "side": 160})
    model, valset = al.WorldAfford(al.Settings(localizer=run)), data / "valset"
    tables = [
        run.scores,
        al.load_runs(small["results"]),
        al.summarize(al.evaluate(model, valset)),
        al.ablate({"centre": al.centre_prior, "ours": model}, valset).loc[["ours"]],
    ]
    assert "anti-correlated" in run.record["problem"]
    assert all((table["problem"] == run.record["problem"]).all() for table in tables)


@pytest.mark.parametrize(
    ("losses", "problem"), [([3, 1, 1.5], None), ([3, 2, 9], "the training diverged")]
)
def test_a_rising_loss_is_a_problem(tmp_path, losses, problem):
    run = runs.finish(tmp_path, {"kind": "training"}, {"curves": pd.DataFrame({"loss": losses})})
    assert run.problem == run.record["problem"] == problem


def test_a_loss_that_is_off_is_logged_and_not_counted(small):
    curves = al.train(WEAK, losses_off=["exocentric", "prototype"], **small).table("curves")
    counted = curves["egocentric"] + 0.07 * curves["concentration"]
    assert np.allclose(curves["loss"], counted, atol=1e-4) and curves["exocentric"].min() > 0


def test_the_papers_presets():
    for name in ("worldafford", "locate"):
        assert (make_recipe(name).learning_rate, make_recipe(name).precision) == (0.001, "fp32")


@pytest.mark.real
def test_the_prototype_loss_bites_on_real_keys_without_their_bias():
    dino = Dino("facebook/dinov2-small", Hardware.choose("cpu", "fp32"))
    features = dino.encode(resize_photo(load_photo(COFFEE).pixels, (196, 196))[None], 0.88)
    spoon, table, losses = 10 * 14 + 8, torch.eye(196)[14 + 1][None], []
    for keys in (features.keys.flatten(1, 2), getattr(features, keys_of(dino)).flatten(1, 2)):
        chosen = part_select.Selection(keys[:, spoon], torch.tensor([True]), None, None, None)
        losses.append(part_select.prototype_loss(keys, table, chosen))
    assert losses[0] == 0 and losses[1] > 0.1


def test_a_finished_run_is_kept_and_damaged_features_are_rebuilt(small, tmp_path):
    small["features"] = "cached"
    run = al.train(WEAK, **small)
    written = (run.folder / "weights.safetensors").stat().st_mtime_ns
    assert al.train(WEAK, **small) == run
    assert (run.folder / "weights.safetensors").stat().st_mtime_ns == written
    for path in (cache_folder() / "training features").rglob("*.npz"):
        path.write_bytes(path.read_bytes()[:500] + bytes(999) + path.read_bytes()[1499:])
    assert torch.equal(
        weights(run), weights(al.train(WEAK, **small | {"results": tmp_path / "again"}))
    )


def test_a_killed_run_resumes_to_the_same_weights(small, tmp_path, capsys):
    small |= {"epochs": 30, "features": "cached", "decay_every": 20}
    program = f"import afford_lib as al; al.train({str(WEAK)!r}, **{small!r})"
    with subprocess.Popen([sys.executable, "-c", program]) as process:
        checkpoint, *_ = wait_for(lambda: list((tmp_path / "results").rglob("*.ckpt")))
        process.kill()
    assert al.load_runs(tmp_path / "results").empty
    with pytest.raises(al.InputError, match="not a finished run"):
        al.WorldAfford(al.Settings(localizer=checkpoint.parents[1])).localize_action(COFFEE, "hold")
    resumed = al.train(WEAK, **small)
    assert "epoch 1/30" not in capsys.readouterr().out
    assert resumed.table("curves")["epoch"].tolist() == list(range(1, 31))
    unbroken = al.train(WEAK, **small | {"results": tmp_path / "again"})
    assert torch.equal(weights(resumed), weights(unbroken))


def test_ddp_in_two_processes(small, monkeypatch, tmp_path):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    run = al.train(
        planted(tmp_path / "data"), devices=2, features="cached", **small | {"epochs": 5}
    )
    losses = run.table("curves")["egocentric"]
    assert len(losses) == 5 and losses.iloc[-1] < 0.95 * losses.iloc[0]


def test_a_resized_copy_of_a_training_photo_is_reported(small, tmp_path):
    model = al.WorldAfford(al.Settings(localizer=al.train(WEAK, **small)))
    split = shutil.copytree(WEAK / "Seen/valset", tmp_path / "valset")
    path = split / "egocentric/hold/cup/cup.jpg"
    Image.open(path).resize((140, 160)).save(path, quality=50)
    for name in ("wear/helmet/helmet.jpg", "take_photo/camera/camera.jpg"):
        Image.open(split / "egocentric" / name).rotate(180).save(split / "egocentric" / name)
    with pytest.warns(UserWarning, match="1 of these 3"):
        assert al.evaluate(model, split, given="action")["trained_on"].tolist() == [1, 0, 0]
    with pytest.raises(al.InputError, match="knows hold, take_photo, wear, not 'juggle'"):
        model.localize_action(COFFEE, "juggle")


@pytest.mark.real
def test_the_papers_pipeline_masks_and_aggregates(model, small):
    substitutes = {"llm": None, "clip": model.settings.clip, "proposals": "grid", "max_masks": 3}
    substitutes["threshold"] = 0
    paper = model.with_settings(al.Settings.paper(al.train(WEAK, **small), **substitutes))
    result = paper.predict(COFFEE, "x", plan=al.Plan.parse("hold: cup | wear: helmet | hold: jug"))
    masked = result.photo.pixels * result.foreground[..., None]
    assert {region.object for region in result.regions} == {"cup", "jug"}
    summed = paper.localizer.head.heat(load_photo(masked), result.plan.sub_actions[0], masked)
    assert not result.foreground.all() and result.steps[1].peak is None
    enlarged = resize_map(summed, (400, 600))
    assert np.allclose(result.coarse, enlarged / enlarged.max(), atol=1e-4)
    actions = {s.action for s in paper.plan("I am thirsty").sub_actions}
    assert "hold" in actions and actions <= {"hold", "take_photo", "wear"}
    with pytest.raises(al.ModelError, match="another backbone"):
        paper.with_settings(backbone="facebook/dinov2-small").localize_action(COFFEE, "hold")


@pytest.mark.real
def test_fine_tuning_learns_new_labels_and_remembers_its_photos(model, tmp_path):
    helmet = al.load_dataset(SAMPLE / "scenes")[5:6]
    run = al.train(helmet, epochs=12, batch_size=2, validation_share=0, results=tmp_path)
    tuned = model.with_settings(localizer=run)
    before, after = (al.evaluate(m, helmet, given="mask").iloc[0] for m in (model, tuned))
    assert after["kld"] < before["kld"] and (before["trained_on"], after["trained_on"]) == (0, 1)
    assert set(model.localizer.info.photo_hashes) < set(tuned.localizer.info.photo_hashes)
    assert json.loads((run.folder / "run.json").read_text())["settings"]["start_from"] == "shipped"


def test_batch_norm_gets_contiguous_tensors():
    head, seen = LocateHead(8, 2), []
    head.egocentric[1].register_forward_pre_hook(lambda _, x: seen.append(x[0].is_contiguous()))
    head(torch.randn(2, 3, 3, 8))
    assert seen == [True]


@pytest.mark.real
def test_an_interrupted_fine_tune_resumes_to_the_same_weights(tmp_path, monkeypatch):
    def stop(_, trainer, *__):
        if trainer.global_step == 3:
            signal.raise_signal(signal.SIGINT)

    def tune(folder):
        data = al.load_dataset(SAMPLE / "parts")
        return al.train(data, epochs=3, batch_size=2, validation_share=0, results=tmp_path / folder)

    signal.signal(signal.SIGINT, handler := signal.default_int_handler)  # off in background jobs
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("lightning.pytorch.callbacks.ModelCheckpoint.on_train_batch_start", stop)
        tune("broken")
    assert signal.getsignal(signal.SIGINT) is handler
    assert torch.equal(weights(tune("broken")), weights(tune("whole")))

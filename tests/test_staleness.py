"""A stored result is used again only while all that made it is unchanged."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import COFFEE, ROOT, SAMPLE, write_notebook
from test_llm import says, scripted  # noqa: F401
from test_stages import left_half, top_of_it, wants_a_cup

import afford_lib as al
from afford_lib.storage import cache
from afford_lib.storage.provenance import identify

pytestmark = pytest.mark.filterwarnings("ignore:The localizer or grounder")
FORMAT_1 = ROOT / "tests/files/format1"


@pytest.fixture
def entire():
    """Settings under which the kit's own stages need only a tiny backbone."""
    files = {"localizer": FORMAT_1 / "run", "backbone": FORMAT_1 / "backbone"}
    return al.Settings(localizer_input="entire", **files)


class Giraffes(al.WorldAfford):
    def plan(self, instruction):
        return al.Plan.parse("hold: giraffe")


@pytest.mark.parametrize("order", [1, -1])
def test_a_subclass_gets_its_own_scores(entire, scenes, order):
    kinds = [(al.WorldAfford, "hold cup; hold jug"), (Giraffes, "hold giraffe")][::order]
    for kind, plan in kinds:
        assert (
            al.evaluate(kind(entire, reasoner=wants_a_cup), al.load_dataset(scenes)[:1])["plan"][0]
            == plan
        )


def test_with_settings_keeps_what_was_replaced(entire):
    model = Giraffes(entire, grounder=left_half)
    model.localizer = top_of_it
    changed = model.with_settings(threshold=0.2)
    assert type(changed) is Giraffes and changed.settings.threshold == 0.2
    assert (changed.grounder, changed.localizer) == (left_half, top_of_it)


def test_a_deleted_reply_is_asked_for_again(scripted, entire, scenes):  # noqa: F811
    replies = [says(text) for text in ("cup", "hold the cup", "jug", "hold the jug")]
    model, requests = scripted(*replies, **entire.model_dump(exclude_unset=True))
    one = al.load_dataset(scenes)[:1]
    assert [al.evaluate(model, one)["plan"][0] for _ in range(2)] == ["hold cup"] * 2
    shutil.rmtree(cache.cache_folder() / "replies")
    assert al.evaluate(model, one)["plan"][0] == "hold jug" and len(requests) == 4


def test_the_kits_scores_are_used_again_until_their_code_changes(entire, monkeypatch, capsys):
    model = al.WorldAfford(entire)
    first = al.evaluate(model, SAMPLE / "weak")
    stored = {p: p.stat().st_ino for p in (cache.cache_folder() / "scores").rglob("*.npz")}
    assert al.evaluate(al.WorldAfford(entire), SAMPLE / "weak").equals(first)
    assert stored == {p: p.stat().st_ino for p in (cache.cache_folder() / "scores").rglob("*.npz")}
    monkeypatch.setattr("afford_lib.metrics.EPSILON", 1e-3)
    assert not al.evaluate(model, SAMPLE / "weak")["kld"].equals(first["kld"])
    assert "again. Changed: code (metrics)" in capsys.readouterr().err


def test_another_reasoner_is_other_work_and_needs_no_reason(entire, scenes, capsys):
    one = al.load_dataset(scenes)[:1]
    al.evaluate(al.WorldAfford(entire), one, given="plan")
    al.evaluate(al.WorldAfford(entire, reasoner=wants_a_cup), one, given="plan")
    assert "again" not in capsys.readouterr().err


def test_a_name_does_not_stand_for_another_function(scenes, tmp_path):
    def from_file(image, instruction):
        return np.load(f"{tmp_path}/map.npy")

    for found in (0, 1):
        np.save(tmp_path / "map.npy", np.eye(4) * found)
        assert al.evaluate(from_file, scenes, name="x")["found"].mean() == found
    assert not al.evaluate(lambda *_: np.zeros((4, 4)), scenes, name="x")["found"].any()


@pytest.mark.parametrize(("levels", "calls"), [((1, 1), 8), ((1, 2), 11)])
def test_an_interrupted_function_resumes_only_if_it_is_the_same(scenes, tmp_path, levels, calls):
    log = f"{tmp_path}/calls"

    def rival_of(level):
        def rival(image, instruction):
            with open(log, "a") as file:
                file.write("x")
            if os.path.getsize(log) == 4:
                raise KeyboardInterrupt
            return al.centre_prior(image, instruction) ** level

        return rival

    with pytest.raises(KeyboardInterrupt):
        al.evaluate(rival_of(levels[0]), scenes, name="rival")
    resumed = al.evaluate(rival_of(levels[1]), scenes, name="rival")
    assert os.path.getsize(log) == calls
    assert resumed.equals(al.evaluate(rival_of(levels[1]), scenes))


def test_what_identifies_a_function():
    def of(source):
        scope = {"__name__": "__main__"}
        exec(source, scope)
        return identify(scope["f"])

    plain = of("K = 2\ndef g(x): return K * x\ndef f(x):\n    return g(x)")
    commented = (
        'K = 2\ndef g(x): return K * x\nJ = 1\ndef f(x: int):\n    "Doc."\n\n    return g(x)'
    )
    assert of(commented) == plain
    assert of("K = 3\ndef g(x): return K * x\ndef f(x):\n    return g(x)") != plain
    assert of("K = 2\ndef g(x): return K + x\ndef f(x):\n    return g(x)") != plain
    network = (
        "import torch\ntorch.manual_seed({})\nnet = torch.nn.Linear(2, 2)\nf = lambda x: net(x)"
    )
    assert of(network.format(0)) == of(network.format(0)) != of(network.format(1))
    wrapped = "import functools\ndef g(x): return x\nf = functools.wraps(g)(lambda x: {}g(x))"
    assert of(wrapped.format("-")) != of(wrapped.format("+"))
    model = al.WorldAfford(reasoner=wants_a_cup, grounder=left_half, localizer=top_of_it)
    assert identify(model.predict) != identify(model.with_settings(threshold=0.9).predict)
    assert of("import threading\nlock = threading.Lock()\nf = lambda: lock") is None


def test_all_of_the_kit_can_be_identified():
    exported = [getattr(al, name) for name in al.__all__]
    assert identify(*exported) == identify(*exported) is not None


@pytest.mark.real
def test_an_edited_constant_gives_new_masks(model, monkeypatch):
    before = model.predict(COFFEE, "hold the cup")
    monkeypatch.setattr("afford_lib.grounding.instances._FAINTEST", 99)
    assert before.found and not model.predict(COFFEE, "hold the cup").found


@pytest.fixture
def small(tmp_path):
    sizes = {"side": 64, "epochs": 2, "batch_size": 4, "features": "cached"}
    return {"backbone": str(FORMAT_1 / "backbone"), "results": str(tmp_path / "results"), **sizes}


def test_only_the_code_that_trains_makes_a_run_stale(small, tmp_path):
    kit = shutil.copytree(ROOT / "afford_lib", tmp_path / "afford_lib")
    program = f"import afford_lib as al; print(al.train({str(SAMPLE / 'weak')!r}, **{small!r}))"

    def train_after(*edits):
        for name, old, new in edits:
            source = (kit / name).read_text(encoding="utf-8")
            assert old in source
            (kit / name).write_text(source.replace(old, new), encoding="utf-8")
        command = [sys.executable, "-B", "-c", program]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        return done.stdout.splitlines()[-1], "epoch 1/2" in done.stdout, done.stderr

    first = train_after()[0]
    harmless = [
        ("training/weak.py", "One epoch's samples.", "An epoch.\n\n   "),
        ("training/weak.py", "EXOCENTRIC = 3\n", "# A comment.\nEXOCENTRIC = 3\n"),
        ("ui/plots.py", "= 512, 24", "= 300, 24"),
        ("overlay.py", "act here", "act on this"),
    ]
    assert train_after(*harmless)[:2] == (first, False)
    run, trained, said = train_after(("training/weak.py", "momentum=0.9", "momentum=0.8"))
    assert run != first and trained and "Training again" in said and "code (training.weak)" in said


def test_new_scoring_code_validates_the_old_weights(small, monkeypatch, capsys):
    first = al.train(SAMPLE / "weak", **small)
    capsys.readouterr()
    monkeypatch.setattr("afford_lib.metrics.EPSILON", 1e-3)
    second = al.train(SAMPLE / "weak", **small)
    assert "epoch" not in capsys.readouterr().out and not second.scores.equals(first.scores)


def test_fewer_workers_resume_an_interrupted_run(small, monkeypatch, capsys):
    import lightning

    def stop(_, trainer, module):
        if trainer.current_epoch == 1:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(lightning.pytorch.callbacks.ModelCheckpoint, "on_train_epoch_start", stop)
        al.train(SAMPLE / "weak", workers=1, **small)
    assert "epoch 1/2" in capsys.readouterr().out
    run = al.train(SAMPLE / "weak", workers=0, **small)
    assert "epoch 1/2" not in capsys.readouterr().out
    assert run.table("curves")["epoch"].tolist() == [1, 2]


def statuses(notebook, **grid):
    return al.sweep(notebook, grid)["status"].tolist()


@pytest.mark.parametrize(
    ("default", "grid"),
    [("'scenes'", {}), ("[]", {"data": [["scenes"]]}), ("None", {"data": "scenes/samples.csv"})],
)
def test_a_sweep_notices_a_changed_dataset(scenes, monkeypatch, capsys, default, grid):
    monkeypatch.chdir(scenes.parent)
    notebook = write_notebook(Path("study.ipynb"), "data", parameters=f"data = {default}")
    assert statuses(notebook, **grid) == ["finished"] and statuses(notebook, **grid) == ["skipped"]
    manifest = scenes / "samples.csv"
    times = manifest.stat()
    manifest.write_bytes(manifest.read_bytes().replace(b"coffee,", b"toffee,"))
    os.utime(manifest, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert manifest.stat().st_size == times.st_size and statuses(notebook, **grid) == ["finished"]
    assert "again. Changed: inputs (scenes" in capsys.readouterr().err


def test_a_sweep_is_not_misled_by_its_own_outputs_or_by_spelling(scenes, monkeypatch):
    monkeypatch.chdir(scenes)
    cell = "import time\nopen('log.txt', 'w').write(str(time.time()))"
    notebook = write_notebook(Path("a.ipynb"), cell, parameters="beta = 0\ndataset = '.'")
    assert statuses(notebook, beta=1, dataset="samples.csv") == ["finished"]
    assert statuses(notebook, beta=1.0, dataset="samples.csv") == ["skipped"]
    assert len(al.load_runs()) == 1


def test_a_sweep_watches_a_joined_path_in_a_folder_that_it_writes_to(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tune").mkdir()
    Path("tune/in.txt").touch()
    cell = (
        "import time\nopen('tune/out', 'w').write(str(time.time()) + open(f'{split}.txt').read())"
    )
    notebook = write_notebook(Path("a.ipynb"), cell, parameters="split = 'tune'")
    for name in ("tune.txt", "tune/in.txt", "tune.txt"):
        with open(name, "a") as file:
            file.write("x")
        assert statuses(notebook) + statuses(notebook) == ["finished", "skipped"]


def test_a_sweep_follows_the_users_module_and_the_kit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text("import deeper")
    Path("deeper.py").write_text("A = 1")
    notebook = write_notebook(
        Path("a.ipynb"), "import mine\nimport afford_lib as al\nal.metrics.kld"
    )
    assert statuses(notebook) == ["finished"]
    monkeypatch.setattr("afford_lib.ui.plots._SIDE", 1)
    assert statuses(notebook) == ["skipped"]
    Path("deeper.py").write_text("A = 2")
    assert statuses(notebook) == ["finished"]
    monkeypatch.setattr("afford_lib.metrics.EPSILON", 1)
    assert statuses(notebook) == ["finished"]


def test_a_point_that_fails_after_saving_is_not_finished(scenes, monkeypatch):
    monkeypatch.chdir(scenes.parent)
    cell = (
        "import os, afford_lib as al\n"
        "method = al.uniform if 'IS_MENDED' in os.environ else al.centre_prior\n"
        "al.save_run(al.evaluate(method, 'scenes'), 'x', folder=run_folder)\n"
        "os.environ['IS_MENDED']"
    )
    notebook = write_notebook(Path("a.ipynb"), cell, parameters="run_folder = None")
    with pytest.warns(UserWarning, match="KeyError"):
        assert statuses(notebook) == ["failed"] and al.load_runs().empty
    monkeypatch.setenv("IS_MENDED", "1")
    (run,) = al.sweep(notebook, {})["run"]
    assert json.loads((run.folder / "run.json").read_text())["settings"] == {"method": "uniform"}
    assert al.load_runs()["nss"].tolist() == [0]

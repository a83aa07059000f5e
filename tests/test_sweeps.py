from pathlib import Path

import numpy as np
import pytest
from conftest import NASTY, write_notebook

import afford_lib as al
from afford_lib.cli import main, parse_values


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_API_KEY", "very-secret-value")
    shown = "import os\nprint(os.environ['OPENAI_API_KEY'], os.path.expanduser('~/x'), 1 / beta)"
    return write_notebook(tmp_path / "study.ipynb", shown, parameters="beta = 1\ntext = ''")


def test_a_misspelled_parameter_stops_it_at_once(notebook, capsys):
    assert main(["sweep", str(notebook), "bta=[1,2]"]) == 1
    assert "Did you mean 'beta'" in capsys.readouterr().err and not Path("results").exists()


def test_a_sweep_survives_a_failure_skips_what_is_done_and_leaks_nothing(notebook):
    with pytest.warns(UserWarning, match="1 of 2 runs failed.*ZeroDivisionError"):
        first = al.sweep(notebook, {"beta": np.array([0, 2]), "text": NASTY}, jobs=2)
    assert first["status"].tolist() == ["failed", "finished"]
    assert al.sweep(notebook, {"text": NASTY, "beta": (2, 4)})["status"].tolist() == [
        "skipped",
        "finished",
    ]
    assert sorted(al.load_runs()["beta"]) == [2, 4]
    page = al.export_html("results/study").read_text()
    assert "[key] ~/x 0.25" in page and "<script>" not in page
    stored = "".join(path.read_text() for path in Path("results").rglob("*") if path.is_file())
    assert "very-secret-value" not in stored and f"{Path.home()}/" not in stored


def test_through_submitits_local_executor(notebook):
    table = al.sweep(notebook, {"beta": [2]}, slurm={"cluster": "local"})
    assert "0.5" in (table["run"][0].folder / "notebook.ipynb").read_text()


def test_shell_values():
    pairs = ["a=false", "b=[0.5,1]", "c=None", "d=Scenes/test", "e=x=1"]
    assert list(parse_values(pairs).values()) == [False, [0.5, 1], None, "Scenes/test", "x=1"]

import sys
from pathlib import Path

import nbformat
import numpy as np
import psutil
import pytest
from conftest import NASTY, wait_for, write_notebook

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


def test_what_only_looks_like_a_number_stays_text():
    pairs = ["a=2024_01", "b=007", "c=NaN", "d=0x10", "e=1,2", "f=2024", "g=1e-3", "h=(1,2)"]
    values = parse_values(pairs, texts=["f"]).values()
    assert list(values) == ["2024_01", "007", "NaN", "0x10", "1,2", "2024", 0.001, (1, 2)]
    with pytest.raises(al.InputError, match="Quote"):
        parse_values(["a=[2024_01]"])


def test_a_forgotten_output_is_an_error(notebook, capsys):
    assert main(["execute", str(notebook), "beta=5"]) == 1
    assert ".ipynb" in capsys.readouterr().err and not Path("beta=5").exists()


def test_a_parameter_named_like_a_column_is_refused(tmp_path):
    with pytest.raises(al.InputError, match="rename"):
        al.sweep(write_notebook(tmp_path / "a.ipynb", parameters="run = 1"), {"run": [1]})


def test_in_place_the_code_stays_and_magics_and_no_kernelspec_are_fine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = f"from tqdm.auto import tqdm\nlist(tqdm([1]))\nprint('{Path.home()}/x', beta)"
    path = write_notebook(Path("a.ipynb"), code, parameters="%matplotlib inline\nbeta = 1")
    content = nbformat.read(path, 4)
    nbformat.write(nbformat.v4.new_notebook(cells=content.cells), path)
    assert main(["execute", "a.ipynb", "a.ipynb", "beta=2"]) == 0
    cell = nbformat.read(path, 4).cells[-1]
    assert cell.source == code and [output.text for output in cell.outputs] == ["~/x 2\n"]


def test_a_killed_sweep_leaves_no_workers(tmp_path):
    cell = "import os, time\nopen(f'{os.getpid()}.pid', 'w')\ntime.sleep(300)"
    write_notebook(tmp_path / "a.ipynb", cell, parameters="n = 0")
    command = [sys.executable, "-m", "afford_lib", "sweep", "a.ipynb", "--jobs", "2", "n=[1,2]"]
    with psutil.Popen(command, cwd=tmp_path) as sweep:
        wait_for(lambda: len(list(tmp_path.glob("*.pid"))) == 2)
        workers = sweep.children(recursive=True)
        sweep.kill()
    alive = psutil.wait_procs(workers, timeout=10)[1]
    assert len(workers) >= 4 and all(p.status() == psutil.STATUS_ZOMBIE for p in alive)

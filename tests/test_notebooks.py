"""Every notebook runs on a fresh clone: the same cells, with smaller parameters."""

import ast
import os
import shutil
import subprocess
import sys
import zipfile

import nbformat
import pytest
from conftest import COFFEE, ROOT

from afford_lib.experiments.execution import execute

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
SMALLER = {
    "02_arcot_prompts": {"limit": 8},
    "03_grounding_threshold": {"max_masks": 4},
    "05_beta_sweep": {
        "betas": [0.88, 1],
        "losses": ["prototype"],
        "longer": {"epochs": 2},
        "training": {"epochs": 1},
    },
    "08_your_own_data": {"epochs": 1},
}


@pytest.mark.real
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_it_runs(path, tmp_path):
    for folder in ("notebooks", "data/sample", "data/replies", "data/corpus"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    output = tmp_path / "executed.ipynb"
    execute(path, output, SMALLER.get(path.stem, {}), root=tmp_path / "notebooks")
    assert '"image/' in output.read_text()


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_it_is_committed_in_good_order(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    (parameters,) = (cell for cell in cells if "parameters" in cell.metadata.get("tags", ()))
    for assignment in ast.parse(parameters.source).body:
        ast.literal_eval(assignment.value)
    assert all(cell.execution_count for cell in cells)
    assert path.stem == "09_your_own_method" or all("def " not in cell.source for cell in cells)
    assert path.stat().st_size < 1.2e6


@pytest.mark.real
def test_the_wheel_works_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    program = (
        "import afford_lib as al, afford_lib.ui.annotator\n"
        "assert 'site' in al.__file__ and len(al.studies.quoted_tables())\n"
        f"assert al.WorldAfford().predict({str(COFFEE)!r}, 'I am thirsty').found"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    assert (
        subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment).returncode
        == 0
    )

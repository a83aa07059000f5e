"""Every command and Python block of the manual is run, or else parsed and its names checked."""

import ast
import re
import shlex
import shutil

import pytest
from conftest import COFFEE, ROOT, SAMPLE

import afford_lib as al
from afford_lib import cli
from afford_lib.experiments.notebooks import Notebook
from afford_lib.training.recipes import PRESETS

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("afford_lib/**/*.md")]
# Code that names one of these needs data that is not shipped, or runs for minutes.
ELSEWHERE = re.compile(
    r"AGD20K|LLMaFF|InstructPart|Scenes|Rooms|Doors|Wishes|Uses|ExoEgoMini|sweep|benchmark|llm="
)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    shell = "\n".join(blocks(page, "sh")).replace("\\\n", " ")
    inline = re.findall(r"`(afford \w+ [^`…]+)`", page.read_text(encoding="utf-8"))
    lines = re.findall(r"(?m)^\s*(afford .*)", shell) + inline
    return [shlex.split(line, comments=True)[1:] for line in lines if "COMMAND" not in line]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_all_of_it_parses(page):
    for block in blocks(page, "python"):
        for node in ast.walk(ast.parse(block)):
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "al":
                assert node.attr in al.__all__
    for words in commands(page):
        options = cli.parse(words)
        values = cli.parse_values([word for word in getattr(options, "values", []) if "=" in word])
        if words[0] in ("execute", "sweep"):
            Notebook.read(ROOT / options.notebook).check_parameters(values)
        elif words[0] in ("predict", "evaluate"):
            al.Settings(**values)
        elif words[0] == "train":
            assert set(values) <= {name for r in PRESETS.values() for name in type(r).model_fields}


def test_the_manual_has_commands_to_find():
    assert sum(len(commands(page)) for page in PAGES) > 10


@pytest.mark.real
@pytest.mark.filterwarnings("ignore:The localizer or grounder")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_what_can_run_here_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("data/sample", "notebooks"):
        shutil.copytree(ROOT / name, name)
    shutil.copytree(SAMPLE / "scenes", "my_photos")
    shutil.copytree(SAMPLE / "scenes/masks", "their_maps")
    shutil.copy(COFFEE, "photo.jpg")
    scope = {"__name__": "__main__", "al": al}
    for block in blocks(page, "python"):
        if not ELSEWHERE.search(block):
            exec(block, scope)
    for words in commands(page):
        if not ELSEWHERE.search(" ".join(words)):
            assert cli.main(words) == 0
    if page.stem == "your_method":
        assert all(block.count("\n") <= 15 for block in blocks(page, "python"))
        assert scope["table"].at["my grounder", "Δ iou"].startswith("−")

"""The manual's code runs."""

import re

import pytest
from conftest import ROOT


def blocks(path, language):
    return re.findall(rf"```{language}\n(.*?)```", path.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.real
def test_each_stage_is_replaced_in_a_few_lines(monkeypatch):
    monkeypatch.chdir(ROOT)
    scope = {"__name__": "__main__"}
    for block in blocks(ROOT / "docs/your_method.md", "python"):
        assert block.count("\n") <= 15
        exec(block, scope)
    assert scope["table"].at["my grounder", "Δ iou"].startswith("−")

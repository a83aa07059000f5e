"""The cache, run folders, exported tables, and what must never be stored."""

import errno
import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import NASTY
from hypothesis import given
from hypothesis import strategies as st

import afford_lib as al
from afford_lib.storage import cache, cache_limit, files, markup, runs, tables
from afford_lib.storage.privacy import redact

ARRAYS = {"a": np.arange(6), "b": np.ones(2)}


def test_no_damage_to_a_cache_file_gives_other_values():
    cache.cached("s", "key", lambda: ARRAYS)
    (path,) = (cache.cache_folder() / "s").rglob("*.npz")
    whole = path.read_bytes()
    flipped = [whole[:i] + bytes([whole[i] ^ 0x11]) + whole[i + 1 :] for i in range(len(whole))]
    for damaged in [*flipped, b"", whole[:-9], whole[:99]]:
        path.write_bytes(damaged)
        found = cache.cached("s", "key", lambda: ARRAYS)
        assert {k: v.tolist() for k, v in found.items()} == {"a": [0, 1, 2, 3, 4, 5], "b": [1, 1]}


def test_writers_of_one_key_never_show_half_a_file():
    big = {"a": np.arange(200_000)}
    cache.store("s", "key", big)

    def write_then_read(_):
        cache.store("s", "key", big)
        return cache.lookup("s", "key")["a"][-1]

    assert set(ThreadPoolExecutor(4).map(write_then_read, range(24))) == {199_999}


def test_a_full_disk_keeps_the_old_file_and_the_result(tmp_path, monkeypatch):
    kept = files.write_atomic(tmp_path / "kept", "old")

    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "replace", refuse)
    with pytest.raises(OSError, match="No space"):
        files.write_atomic(kept, "new")
    with pytest.warns(UserWarning, match="No space"):
        assert cache.cached("s", "key", lambda: ARRAYS) is ARRAYS
    assert kept.read_text() == "old" and not list(tmp_path.rglob("*.partial"))


def test_only_finished_runs_count_and_none_is_overwritten(tmp_path):
    identity, folder = {"kind": "evaluation", "settings": {"k": 3}}, tmp_path / "run"
    with runs.claim(folder, identity):
        assert al.load_runs(tmp_path).empty
        runs.finish(folder, identity, {"scores": pd.DataFrame({"kld": [1.0, 2.0]})})
    with runs.claim(folder, identity):
        runs.finish(folder, identity, {"scores": pd.DataFrame({"kld": [9.0]})})
    assert al.load_runs(tmp_path)[["k", "kld"]].to_numpy().tolist() == [[3, 1.5]]
    with pytest.raises(al.InputError, match="other kind"), runs.claim(folder, {"kind": "x"}):
        pass


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(al.InputError, match="upgrade"):
        al.load_runs(tmp_path)


def test_keys_and_home_are_redacted(monkeypatch):
    monkeypatch.setenv("AFFORD_LLM_API_KEY", "my-own-secret")
    monkeypatch.setenv("HOME", "/home/ada")
    text = "my-own-secret sk-abcdefghijklmnopqrstu http://me:pw@host/v1 /home/ada/x /home/adam"
    assert redact({"a": [text]}) == {"a": ["[key] [key] http://host/v1 ~/x /home/adam"]}
    assert redact("\x1b[32m/home/ada/x.py") == "\x1b[32m~/x.py"


@given(st.text())
def test_cells_and_file_names_from_any_text(text):
    cell = markup.to_cell(text)
    assert markup.from_cell(cell) == text and not cell.lstrip().startswith(("=", "+", "-", "@"))
    assert Path("a", files.slug(text)).parent == Path("a") and "." not in files.slug(text)


def test_exported_tables_keep_text_as_text(tmp_path):
    table = pd.DataFrame({"instruction": [NASTY, "=1+1", "NA", "007"], "kld": [-1.0, 2, 3, 4]})
    csv, markdown, latex = (path.read_text() for path in al.export_table(table, tmp_path / "t.v1"))
    assert "\n'=1+1,2\n" in csv and ",-1\n" in csv
    assert tables.read_csv(tmp_path / "t.v1.csv")["instruction"].equals(table["instruction"])
    assert "<script>" not in markdown and r"\$x\$" in markdown
    assert r"\ensuremath{<}script\ensuremath{>}" in latex and r"\$x\$ 100\% a\_b" in latex


def test_exported_tables_lose_nothing(tmp_path):
    table = pd.DataFrame({"rate": [1e-4, 5e-4, 0.0125], "gain": "−0.2 β ✓"}, ["[a]", "b", "刀"])
    for path in al.export_table(table, tmp_path / "t"):
        assert all(cell in path.read_text() for cell in ("0.0001", "0.0005", "0.0125", "b"))
    assert (tmp_path / "t.tex").read_text().isascii()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_the_latex_compiles(tmp_path):
    cells = [NASTY, "[−1] *β α Δ × ✓ ≥ é — “q” 刀", "\\end{tabular} ~^|#&"]
    al.export_table(pd.DataFrame({"a_b": -1.5}, cells), tmp_path / "t")
    page = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{t}\end{document}"
    subprocess.run(["pdflatex", "-halt-on-error", page], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    "text",
    [
        "http://host/v1?k=abc123def456&api-version=1",
        "https://host/x?access_token=abc123def456",
        "0    my-own-abc123d...",
        "client = Client('gsk_abc123def456ABC123DEF456')",
        "sk-abc123de...",
        "os.environ['MISTRAL_API_KEY'] = 'abc123def456abc123def456'",
    ],
)
def test_keys_in_other_guises(monkeypatch, text):
    monkeypatch.setenv("AFFORD_LLM_API_KEY", "my-own-abc123def456")
    assert "abc123" not in redact(text) and "[key]" in redact(text)


def test_ordinary_text_is_no_key():
    text = "hf_siglip_base_224_a sk-learn-baseline-model hf_hub_download(task-based_rate) "
    text += "https://youtu.be/watch?v=abc123def456 ..."
    assert redact(text) == text
    settings = al.Settings(
        llm="m",
        llm_base_url="http://host/chat?x=abc123def456",
        llm_options={"api_key": "abc123def456"},
    )
    assert "abc123" not in f"{settings!r} {settings} {redact(settings.model_dump())}"


def test_the_cache_drops_what_was_used_least_recently(monkeypatch):
    monkeypatch.setenv("AFFORD_CACHE_GB", "0.0001")
    folder, row = cache.cache_folder(), {"a": np.zeros(9_000, np.uint8)}
    kept = [f"uploads/ab/{'0' * 32}.npz", "replies/a.json", "mine/data/weights.npy"]
    for name in kept:
        files.write_atomic(folder / name, bytes(200_000))
    keys = [files.digest(number) for number in range(40)]
    with cache_limit.pinned(folder / "training"):
        cache.store("training", keys[0], row)
        for key in keys:
            cache.store("s", key, row)
            assert cache.lookup("s", keys[0]) and cache.lookup("training", keys[0])
    assert sum(path.stat().st_size for path in (folder / "s").rglob("*.npz")) <= 100_000
    assert cache.lookup("s", keys[-1]) and not cache.lookup("s", keys[1])
    assert all((folder / name).exists() for name in kept)

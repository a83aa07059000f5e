"""Executing one notebook with papermill, and saving it fit to be shared."""

import json
import os
import re
import tempfile
from collections.abc import Mapping
from itertools import filterfalse
from pathlib import Path
from typing import Any

import nbformat
from traitlets.config import Config

from afford_lib.errors import AffordError, InputError
from afford_lib.experiments.notebooks import Notebook, has_tag
from afford_lib.storage.files import StrPath, project_root, write_atomic
from afford_lib.storage.privacy import redact

_NOTE = "stored-parameters"
_BAR = re.compile(r"\[\d\d:\d\d[^\]]*(/s|s/\w+)[^\]]*\]")  # as tqdm ends its line


class NotebookError(AffordError):
    """A cell raised an exception, or the kernel died."""


def as_parameters(values: Mapping[str, Any]) -> dict[str, Any]:
    """Plain JSON values: papermill would turn a tuple or a NumPy number into text."""

    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else os.fspath(value)

    return dict(json.loads(json.dumps(values, default=plain)))


def execute(
    notebook: StrPath, output: StrPath, parameters: Mapping[str, Any], root: Path | None = None
) -> None:
    """Run `notebook` from the project's root. `output` is written even if a cell fails."""
    import papermill

    read = Notebook.read(notebook)
    read.check_parameters(parameters)
    source, content, output = read.path, read.content, Path(output).expanduser().absolute()
    if output.suffix != ".ipynb":
        raise InputError(f"Name the output notebook, ending in .ipynb, where {output.name} stands.")
    failure, is_in_place = None, source.resolve() == output.resolve()
    with tempfile.TemporaryDirectory() as scratch:  # so that only the cleaned copy is ever in sight
        fresh, raw = Path(scratch) / "fresh.ipynb", Path(scratch) / "raw.ipynb"
        content.cells = [c for c in content.cells if not has_tag(c, _NOTE)]
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        content.metadata.kernelspec = kernel | content.metadata.get("kernelspec", {})
        nbformat.write(content, fresh)
        try:
            papermill.execute_notebook(
                fresh,
                raw,
                as_parameters(parameters),
                kernel_name="python3",
                cwd=root or project_root(),
                progress_bar=False,
                request_save_on_cell_execute=False,
                # Shutting down interrupts the kernel, which logs that as an error.
                extra_arguments=["--IPKernelApp.log_level=CRITICAL"],
                config=Config({"KernelManager": _transport(scratch)}),
            )
        except papermill.PapermillExecutionError as error:
            failure = f"{error.ename}: {error.evalue}"
        except RuntimeError as error:
            failure = f"The kernel died: {error}"
        if raw.exists() and not (failure and is_in_place):
            executed = clean(Notebook.read(raw).content, keep_sources=is_in_place)
            write_atomic(
                output,
                nbformat.writes(_note_parameters(executed) if is_in_place else executed) + "\n",
            )
    if failure:
        raise NotebookError(redact(f"{source.name} failed. {failure}"))


def _transport(folder: str) -> dict[str, str]:
    """Socket files in a private folder where there are any, so that no port is opened."""
    fits = os.name == "posix" and len(folder) < 90  # a socket's path is short
    return {"transport": "ipc", "ip": f"{folder}/kernel"} if fits else {}


def clean(notebook: nbformat.NotebookNode, *, keep_sources: bool = False) -> nbformat.NotebookNode:
    """Without keys, home folders, widget state and progress bars.

    `keep_sources` is for the user's own file, whose code must go on doing what it did.
    """
    originals, notebook = notebook.cells, nbformat.from_dict(redact(notebook))
    for cell, original in zip(notebook.cells, originals, strict=True):
        if keep_sources and not has_tag(cell, "injected-parameters"):
            cell.source = original.source
    for name in ("papermill", "widgets"):
        notebook.metadata.pop(name, None)
    for cell in notebook.cells:
        for name in ("papermill", "execution"):
            cell.metadata.pop(name, None)
        if cell.cell_type == "code":
            cell.outputs = _tidy(cell.outputs)
    return notebook


def _tidy(outputs: list[Any]) -> list[Any]:
    merged: list[Any] = []
    for output in outputs:
        if "application/vnd.jupyter.widget-view+json" in output.get("data", {}):
            if _BAR.search(output.data.get("text/plain", "")):
                continue
            output.data = nbformat.from_dict(
                {"text/plain": "(A live panel: run this in JupyterLab.)"}
            )
        if merged and output.output_type == "stream" and merged[-1].get("name") == output.name:
            merged[-1].text += output.text
        else:
            merged.append(output)
    for output in merged:
        if output.output_type == "stream":
            output.text = "\n".join(
                line.rstrip("\r").split("\r")[-1] for line in output.text.split("\n")
            )
            output.text = "".join(filterfalse(_BAR.search, output.text.splitlines(keepends=True)))
    return [output for output in merged if output.get("text", "shown").strip()]


def _note_parameters(notebook: nbformat.NotebookNode) -> nbformat.NotebookNode:
    """Keep given parameters as a note, so that Run All still uses the notebook's own."""
    for index, cell in enumerate(notebook.cells):
        if has_tag(cell, "injected-parameters"):
            values = cell.source.removeprefix("# Parameters\n").strip()
            text = f"The stored outputs were made with:\n\n```python\n{values}\n```"
            notebook.cells[index] = nbformat.v4.new_markdown_cell(text, metadata={"tags": [_NOTE]})
    return notebook

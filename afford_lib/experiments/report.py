"""An executed notebook, or a whole sweep, as one HTML file that needs nothing else."""

import html
import re
from pathlib import Path

import bs4
from latex2mathml.converter import convert

from afford_lib.errors import InputError
from afford_lib.experiments.execution import clean
from afford_lib.experiments.notebooks import Notebook
from afford_lib.storage.files import StrPath, write_atomic
from afford_lib.storage.privacy import redact
from afford_lib.storage.runs import load_runs

_MATHEMATICS = re.compile(r"(\$\$|\$(?=\S))([^$]*[^$\s]|(?<=\$\$)[^$]+)\1(?!\d)")
# The policy lets nothing load from anywhere, and no script run.
_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'; form-action 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 66rem; margin: auto; padding: 1rem }}
img {{ max-width: 100%; height: auto }}
pre {{ white-space: pre-wrap; font-size: 13px; margin: .5rem 0 }}
.input_area pre {{ background: #f5f5f5; padding: .5rem; border-radius: 4px }}
.prompt, .anchor-link {{ display: none }}
table {{ border-collapse: collapse; font-size: 13px; display: block; overflow-x: auto; border: 0 }}
td, th {{ padding: .2rem .6rem; border: 0; border-bottom: 1px solid #ddd }}
section + section {{ border-top: 3px solid #888; margin-top: 3rem }}
</style></head><body>{body}</body></html>
"""


def export_html(source: StrPath, output: StrPath | None = None) -> Path:
    """`source` is an executed notebook or a folder of runs. The page goes beside it by default."""
    source = Path(source).expanduser()
    body = _sweep_html(source) if source.is_dir() else _notebook_html(source)
    page = _PAGE.format(title=html.escape(source.resolve().stem), body=body)
    default = source / "report.html" if source.is_dir() else source.with_suffix(".html")
    target = Path(output).expanduser() if output else default
    if target.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The page's name must end in .html, unlike {target}.")
    return write_atomic(target, redact(page))


def _notebook_html(path: Path) -> str:
    from nbconvert import HTMLExporter

    notebook = clean(Notebook.read(path).content)
    if not any(cell.get("execution_count") or cell.get("outputs") for cell in notebook.cells):
        raise InputError(f"{path} has not been executed; run it first.")
    exporter = HTMLExporter(template_name="basic", embed_images=True)
    exporter.log.setLevel("ERROR")  # it reports each figure that `_finish` has yet to describe
    body, _ = exporter.from_notebook_node(notebook, {"metadata": {"path": str(path.parent)}})
    return f"<section>{_finish(body)}</section>"


def _finish(body: str) -> str:
    """Empty cells for missing numbers, each figure's heading as its text, and mathematics drawn."""
    page = bs4.BeautifulSoup(body, "html.parser")
    for cell in page.select("table.dataframe td"):
        if cell.get_text() in ("NaN", "nan", "<NA>"):
            cell.clear()
    for image in page.select("img"):
        if str(image.get("alt") or "No description").startswith("No description"):
            heading = image.find_previous(["h1", "h2", "h3"])
            image["alt"] = f"Figure: {heading.get_text().rstrip('¶')}" if heading else "Figure"
    for text in page.select(".text_cell_render p, .text_cell_render li, .text_cell_render td"):
        for piece in text.find_all(string=_MATHEMATICS, recursive=False):
            parts = _MATHEMATICS.split(str(piece))  # text, dollar signs, formula, text, …
            drawn = [
                convert(formula, display="block" if len(signs) > 1 else "inline")
                + html.escape(after)
                for signs, formula, after in zip(parts[1::3], parts[2::3], parts[3::3], strict=True)
            ]
            markup = html.escape(parts[0]) + "".join(drawn)
            piece.replace_with(bs4.BeautifulSoup(markup, "html.parser"))
    return str(page)


def _sweep_html(folder: Path) -> str:
    table = load_runs(folder)
    if table.empty:
        raise InputError(f"{folder} holds no finished run.")
    shown = table.drop(columns=["run", "finished"]).dropna(axis=1, how="all")
    varies = shown.astype(str).nunique() > 1
    parts = [f"<h1>{html.escape(folder.resolve().name)}</h1>"]
    parts.append(
        shown.loc[:, varies | (shown.columns == "name") | (len(shown) == 1)].to_html(
            index=False, na_rep="", float_format="{:.4g}".format
        )
    )
    for run in table["run"]:
        for notebook in sorted(run.folder.glob("notebook.ipynb")):
            parts += [f"<h2>{html.escape(run.folder.name)}</h2>", _notebook_html(notebook)]
    return "\n".join(parts)

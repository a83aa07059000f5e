"""A notebook's code and parameters, read without running it."""

import ast
import contextlib
import difflib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import nbformat
from IPython.core.inputtransformer2 import TransformerManager

from afford_lib.errors import InputError
from afford_lib.storage.files import StrPath, digest


def has_tag(cell: nbformat.NotebookNode, tag: str) -> bool:
    return tag in cell.metadata.get("tags", ())


@dataclass(frozen=True)
class Notebook:
    path: Path
    content: nbformat.NotebookNode

    @classmethod
    def read(cls, path: StrPath) -> Self:
        absolute = Path(path).expanduser().absolute()
        try:
            return cls(absolute, nbformat.read(absolute, as_version=4))
        except (OSError, ValueError, AttributeError, nbformat.ValidationError) as error:
            raise InputError(f"Cannot read the notebook {path}: {error}") from error

    @cached_property
    def parameters(self) -> list[str]:
        names = (n for n in ast.walk(self._parameter_cells) if isinstance(n, ast.Name))
        return [name.id for name in names if isinstance(name.ctx, ast.Store)]

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """Those parameters' values that are literals."""
        return dict(filter(None, map(_literal, self._parameter_cells.body)))

    @cached_property
    def code(self) -> list[ast.Module]:
        """Every cell, less the assignments of `defaults`."""
        rest = [line for line in self._parameter_cells.body if not _literal(line)]
        others = (c for c in self._code_cells if not has_tag(c, "parameters"))
        return [ast.Module(rest, []), *(self._parse(cell.source) for cell in others)]

    @cached_property
    def code_digest(self) -> str:
        """Blind to comments and layout."""
        return digest([ast.unparse(cell) for cell in self.code])[:16]

    def check_parameters(self, names: Iterable[str]) -> None:
        """papermill itself only warns of a misspelled one."""
        for name in names:
            if name not in self.parameters:
                close = difflib.get_close_matches(name, self.parameters, n=1)
                known = f"It has {', '.join(self.parameters) or 'none'}."
                hint = f"Did you mean {close[0]!r}?" if close else known
                raise InputError(f"{self.path.name} has no parameter {name!r}. {hint}")

    @property
    def _code_cells(self) -> list[nbformat.NotebookNode]:
        cells = (cell for cell in self.content.cells if cell.cell_type == "code")
        return [cell for cell in cells if not has_tag(cell, "injected-parameters")]

    @cached_property
    def _parameter_cells(self) -> ast.Module:
        cells = (self._parse(c.source) for c in self._code_cells if has_tag(c, "parameters"))
        return ast.Module([line for cell in cells for line in cell.body], [])

    def _parse(self, source: str) -> ast.Module:
        try:
            return ast.parse(TransformerManager().transform_cell(source))  # magics become calls
        except SyntaxError as error:
            raise InputError(f"{self.path.name} has a cell that is not Python: {error}") from error


def _literal(line: ast.stmt) -> tuple[str, Any] | None:
    match line:
        case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value) if value:
            with contextlib.suppress(ValueError, TypeError):
                return name, json.loads(json.dumps(ast.literal_eval(value)))
    return None

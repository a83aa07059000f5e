"""What a notebook's results depend on, besides its own cells: files, models and imported code."""

import ast
import contextlib
import importlib
import importlib.util
import re
from collections.abc import Iterator, Mapping
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

import huggingface_hub

import afford_lib
from afford_lib.datasets import agd20k
from afford_lib.datasets.layouts import load_dataset
from afford_lib.errors import InputError
from afford_lib.settings import Settings
from afford_lib.storage.checkpoints import RUN_FILE
from afford_lib.storage.files import data_folder, digest, file_digest, is_stray
from afford_lib.storage.privacy import redact
from afford_lib.storage.provenance import KIT, code_digests, is_library

REVISION = "revision "


def code_behind(cells: list[ast.Module], root: Path) -> dict[str, str]:
    """Digests of what the cells name of the kit, and of the user's modules that they import."""
    source = "\n".join(map(ast.unparse, cells))
    words = set(re.findall(r"\w+", source))
    imported = {name for cell in cells for name in _imports(cell)}
    homes = [name for name in sorted(imported) if name.startswith(f"{KIT}.")]
    named = [afford_lib, *map(importlib.import_module, filter(_exists, homes))]
    roots: list[object] = []
    for module in named if any(name.startswith(KIT) for name in imported) else ():  # it grows
        for name in sorted(words.intersection(getattr(module, "__all__", vars(module)))):
            value = getattr(module, name)
            is_new = isinstance(value, ModuleType) and value.__name__.startswith(KIT)
            (named if is_new and value not in named else roots).append(value)
    # A cell that ends in a prediction shows it.
    return code_digests(*roots, attributes={*words, "_repr_html_"}) | _own_modules(imported, root)


class Inputs:
    """The content of whatever a parameter's value, or a text in a cell, names on disk."""

    def __init__(self, cells: list[ast.Module], root: Path, results: Path) -> None:
        self.root, self.results = root.resolve(), results.resolve()
        nodes = [node for cell in cells for node in ast.walk(cell)]
        models = Settings().model_dump(include={"sam", "clip", "sentence_model"})
        self._always = {
            *_texts([n.value for n in nodes if isinstance(n, ast.Constant)]),
            *_texts(models),
        }
        self._joins = [ast.unparse(node) for node in nodes if _joins_texts(node)]
        self._listings: dict[Path, dict[str, str]] = {}  # as they were before any point ran

    def of(self, parameters: Mapping[str, Any], outputs: Mapping[str, list[str]]) -> dict[str, str]:
        """Without `outputs`: for each name, the files that a run wrote there, or none for all."""
        found: dict[str, str] = {}
        for text in self._named(parameters):
            name, path = redact(text), self._locate(text)
            if path and path not in self._listings:
                whole = _dataset_content(path)
                self._listings[path] = {"": whole} if whole else self._listing(path)
            if path and outputs.get(name) != []:
                files = {
                    f: d for f, d in self._listings[path].items() if f not in outputs.get(name, ())
                }
                found |= {name: digest(files)[:16]} if files else {}
            elif not path and (revision := _hub_revision(text)):
                found[name] = revision
        return found

    def after_run(self, parameters: Mapping[str, Any], started: float) -> dict[str, Any]:
        """The `outputs` of a run that began at `started`, and the `inputs` that leaves."""
        outputs = {}
        for text in self._named(parameters):
            if path := self._locate(text):
                written = [n for n, p in self._files(path).items() if p.stat().st_mtime >= started]
                if written:  # beside files that it found there, or else into a place of its own
                    has_inputs = self._listings.get(path, {}).keys() - set(written)
                    outputs[redact(text)] = written if has_inputs else []
        return {"inputs": self.of(parameters, outputs), "outputs": outputs}

    def _named(self, parameters: Mapping[str, Any]) -> list[str]:
        texts = {*self._always, *_texts(parameters)}
        for source in self._joins:
            with contextlib.suppress(NameError, TypeError, ValueError, ArithmeticError):
                joined = eval(source, {"__builtins__": {}, "Path": Path}, dict(parameters))
                texts |= {str(joined)} if isinstance(joined, str | Path) else set()
        return sorted(texts)

    def _locate(self, text: str) -> Path | None:
        for base in (self.root, self.root / data_folder(), self.root / "data"):
            with contextlib.suppress(OSError, ValueError, RuntimeError):  # no path at all
                if text and (path := base / Path(text).expanduser()).exists():
                    return path.resolve()
        return None

    def _listing(self, path: Path) -> dict[str, str]:
        return {name: file_digest(file) for name, file in self._files(path).items()}

    def _files(self, path: Path) -> dict[str, Path]:
        """None of a folder that holds the project or the results, as "." and "/" do."""
        if any(inner.is_relative_to(path) for inner in (self.root, self.results, Path.home())):
            return {}
        inside = {p.relative_to(path): p for p in (path, *path.rglob("*")) if p.is_file()}
        return {
            n.as_posix(): p for n, p in inside.items() if not is_stray(n) and p.suffix != ".pyc"
        }


def _joins_texts(node: ast.AST) -> bool:
    """Whether it only joins names and texts, by f-strings, + and /, and so is safe to evaluate."""
    plain = (ast.JoinedStr, ast.FormattedValue, ast.BinOp, ast.Add, ast.Div, ast.Name, ast.Constant)
    return isinstance(node, ast.JoinedStr | ast.BinOp) and all(
        isinstance(part, (*plain, ast.Load))
        or (isinstance(part, ast.Call) and ast.unparse(part.func) == "Path")
        for part in ast.walk(node)
    )


def _dataset_content(path: Path) -> str | None:
    if (path / RUN_FILE).is_file() or (path.is_file() and path.suffix not in (".csv", ".xlsx")):
        return None
    if path.is_dir() and (setting := agd20k.find_setting(path)):
        files = (p for p in sorted(setting.rglob("*")) if p.is_file())
        inside = {p.relative_to(setting): p for p in files if not is_stray(p.relative_to(setting))}
        return digest([(name.parts, file_digest(p)) for name, p in inside.items()])[:16]
    try:
        dataset = load_dataset(path)
        return digest(dataset.fingerprint, [sample.wordings for sample in dataset])[:16]
    except (InputError, OSError):
        return None


def _hub_revision(text: str) -> str | None:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text):
        return None
    with contextlib.suppress(ValueError):
        if isinstance(found := huggingface_hub.try_to_load_from_cache(text, "config.json"), str):
            return REVISION + Path(found).parent.name[:12]
    return None


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)


def _imports(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module


def _exists(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ImportError:
        return False


def _own_modules(imported: set[str], root: Path) -> dict[str, str]:
    """The sources of modules that are neither installed nor the kit's, with those they import."""
    found: dict[str, str] = {}
    waiting = sorted(imported)
    for name in waiting:  # it grows
        top = name.partition(".")[0]
        spec = PathFinder.find_spec(top, [str(root)])
        if spec is None and top != "__main__" and not is_library(top):
            spec = importlib.util.find_spec(top)
        if spec is None or top in found or top == KIT:
            continue
        folders = spec.submodule_search_locations
        files = [p for f in folders for p in Path(f).rglob("*.py")] if folders else [spec.origin]
        sources = [Path(str(file)).read_bytes() for file in sorted(files, key=str)]
        found[top] = digest([source.hex() for source in sources])[:8]
        for source in sources:
            with contextlib.suppress(SyntaxError, ValueError):
                waiting += _imports(ast.parse(source))
    return found

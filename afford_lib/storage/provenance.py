"""Telling whether the code and values behind a stored result are still the same.

A digest covers the functions and constants that its roots can reach, as they are loaded. So an
edit on disk, `%autoreload` and an assignment in a notebook all count, while docstrings, comments
and code that is never reached do not. Installed libraries count by name alone.
"""

import copyreg
import dis
import functools
import hashlib
import importlib
import importlib.util
import inspect
import sys
import typing
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np
import torch

from afford_lib.storage.files import digest, file_digest

KIT = "afford_lib"
# They move results about without changing any.
_PLUMBING = {f"{KIT}.{name}" for name in ("errors", "timing")} | {
    f"{KIT}.storage.{name}" for name in ("cache", "cache_limit", "files", "privacy", "provenance")
}
_walked: dict[tuple, tuple[dict[str, str], list[Callable[[], bool]]]] = {}
_PLAIN_BASES = ("builtins", "abc", "collections.abc", "typing", "pydantic.main")


def code_digests(*roots: object, attributes: Iterable[str] = ()) -> dict[str, str]:
    """A digest for each module of what `roots` reach in it.

    A method counts once reached code, or `attributes`, names it.
    """
    walk = _Walk(set(attributes))
    walk.describe(roots)
    return walk.by_module()


def code_of(compute: Callable) -> dict[str, str]:
    """`code_digests` of one of the kit's functions, quickly enough for every use of a cache."""
    function = getattr(compute, "__func__", compute)
    if not (isinstance(function, FunctionType) and is_kit(function)):
        return code_digests(compute)
    held = [
        getattr(compute, "__self__", None),
        *(c.cell_contents for c in function.__closure__ or ()),
    ]
    key = (function.__code__, *map(type, held))
    if key not in _walked or not all(is_same() for is_same in _walked[key][1]):
        walk = _Walk(set())
        walk.describe(compute)
        digests = walk.by_module()
        # Less the function itself, which would keep its closure's arrays alive.
        _walked[key] = digests, [check for owner, check in walk.checks if owner is not function]
    return _walked[key][0]


def identify(*values: object) -> str | None:
    """A digest of `values` with all their code, or None if part of them cannot be looked into."""
    walk = _Walk(set(), with_owners=True)
    described = walk.describe(values)
    return digest(described, walk.by_module()) if walk.is_complete else None


def is_kit(value: object) -> bool:
    """Whether `value` is one of the kit's functions, or of one of its classes."""
    owner = value if isinstance(value, FunctionType | type) else type(value)
    return str(owner.__module__).partition(".")[0] == KIT


@functools.cache
def is_library(module: str) -> bool:
    """Whether it is Python's own or an installed one, and so neither the kit nor a user's code."""
    top = module.partition(".")[0]
    if top in (KIT, "__main__"):
        return module in _PLUMBING
    try:
        spec = importlib.util.find_spec(top)
    except ValueError:  # made in memory
        return False
    places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    is_installed = any(str(p).find("-packages") > 0 for p in places)
    return top in sys.stdlib_module_names or is_installed


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    """What differs between two records, as in "code (training.weak), settings (beta)"."""

    def changed(one: Mapping, other: Mapping) -> list[str]:
        return sorted(n for n in {*one, *other} if digest(one.get(n)) != digest(other.get(n)))

    parts = []
    for name in changed({name: old.get(name) for name in new}, new):
        if isinstance(old.get(name), Mapping) and isinstance(new[name], Mapping):
            inside = changed(old[name], new[name])
            name += f" ({', '.join(inside[:4])}{', …' * (len(inside) > 4)})"
        parts.append(name.replace("_", " ", name.split()[0].count("_")))
    return ", ".join(parts)


@dataclass
class _Code:
    """What a function's bytecode does, and what it names."""

    digest: str = ""
    globals: list[list[str]] = field(default_factory=list)  # each with its attributes: a.b.c
    imports: list[list[str]] = field(default_factory=list)
    attributes: set[str] = field(default_factory=set)


@functools.lru_cache(4096)
def _read(code: CodeType) -> _Code:
    found, bytecode = _Code(), dis.Bytecode(code)
    steps = [step for step in bytecode if step.opname not in ("NOP", "EXTENDED_ARG")]
    offsets = [step.offset for step in steps]  # layout alone moves them, so jumps count by rank
    arguments = code.co_argcount + code.co_kwonlyargcount
    parts: list[Any] = [code.co_varnames[:arguments]]
    chain: list[str] | None = None
    for step in steps:
        value = step.argval
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
            found.attributes.add(value) if chain is None else chain.append(value)
        elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            found.globals.append(chain := [value])
        else:
            chain = None
        if step.opname == "IMPORT_NAME":
            found.imports.append([value])
        elif step.opname == "IMPORT_FROM":
            found.imports.append([found.imports[-1][0], value])
        elif step.opcode in dis.hasjrel:
            value = int(np.searchsorted(offsets, value))
        elif isinstance(value, frozenset):
            value = sorted(map(repr, value))
        elif isinstance(value, CodeType):
            inner = _read(value)
            found.globals += inner.globals
            found.imports += inner.imports
            found.attributes |= inner.attributes
            value = inner.digest
        parts.append((step.opname, repr(value)))
    handlers = [(e.start, e.end, e.target) for e in bytecode.exception_entries]  # type: ignore[attr-defined]
    found.digest = digest(parts, np.searchsorted(offsets, handlers).tolist())
    return found


class _Walk:
    def __init__(self, attributes: set[str], *, with_owners: bool = False) -> None:
        self.with_owners = (
            with_owners  # of the kit's bound methods: their state, or only their class
        )
        self.attributes, self.is_complete = attributes, True
        self._lines: dict[str, set[str]] = defaultdict(set)
        self.checks: list[tuple[object, Callable[[], bool]]] = []  # that nothing was replaced
        self._members: list[tuple[type, str, Any]] = []
        self._seen: dict[int, tuple[object, str]] = {}  # holds each object, so no id is reused

    def by_module(self) -> dict[str, str]:
        while named := [member for member in self._members if member[1] in self.attributes]:
            self._members = [m for m in self._members if m[1] not in self.attributes]
            for member in named:
                self._add_member(*member)
        return {
            module.removeprefix(f"{KIT}."): digest(sorted(lines))[:8]
            for module, lines in sorted(self._lines.items())
        }

    def describe(self, value: Any) -> str:
        if value is None or isinstance(value, bool | int | float | complex | str | bytes):
            return repr(value) if not isinstance(value, str | bytes) else _short(value)
        if id(value) not in self._seen:
            name = getattr(value, "__qualname__", "itself") if callable(value) else "itself"
            self._seen[id(value)] = (value, str(name))  # what it is called from within itself
            try:
                self._seen[id(value)] = (value, self._describe(value))
            except (TypeError, ValueError, RuntimeError, ImportError, OSError):
                self.is_complete = False
                return uuid.uuid4().hex
        return self._seen[id(value)][1]

    def _describe(self, value: Any) -> str:
        if isinstance(value, ModuleType):
            if is_library(value.__name__) or value.__name__.partition(".")[0] == KIT:
                return value.__name__
            return self.describe({n: v for n, v in vars(value).items() if n[:2] != "__"})
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, MethodType):
            is_code_only = is_kit(value.__func__) and not self.with_owners
            owner = type(value.__self__) if is_code_only else value.__self__
            return self.describe((value.__func__, owner))
        is_own_wrapper = isinstance(value, FunctionType) and not is_library(_home(value))
        if (
            callable(value)
            and "__wrapped__" in getattr(value, "__dict__", ())
            and not is_own_wrapper
        ):
            return self.describe(value.__wrapped__)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, property | functools.cached_property | staticmethod | classmethod):
            return self.describe([getattr(value, n, None) for n in ("fget", "func", "__func__")])
        if typing.get_origin(value) or isinstance(value, BuiltinFunctionType | typing.TypeVar):
            return getattr(value, "__name__", "") + self.describe(typing.get_args(value))
        if isinstance(value, torch.Tensor):
            return digest(value.detach().cpu().double().numpy())
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return digest(value)
        if isinstance(value, ContextVar):
            return value.name
        if isinstance(value, Path):
            return file_digest(value) if value.is_file() else value.name
        if type(value) in (list, tuple, set, frozenset, dict, MappingProxyType):
            items = map(self.describe, value.items() if isinstance(value, Mapping) else value)
            return _short(",".join(sorted(items) if isinstance(value, set | frozenset) else items))
        if is_kit(value) and hasattr(type(value), "identity"):  # rather than its loaded state
            return self.describe((type(value), value.identity))
        reduce = copyreg.dispatch_table.get(type(value))
        state = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(state, str):
            return state
        return self.describe((type(value), *state[1:3], *(list(i or ()) for i in state[3:5])))

    def _function(self, function: FunctionType) -> str:
        module, name = _home(function), function.__qualname__
        if is_library(module):
            return name
        code, scope = _read(function.__code__), function.__globals__
        self.attributes |= code.attributes
        body = function.__code__
        self.checks.append((function, lambda: function.__code__ is body))
        for first in {first for first, *_ in code.globals if first in scope}:
            self._watch(scope, first)
        used = [self._follow(scope[first], rest) for first, *rest in code.globals if first in scope]
        for imported, *rest in code.imports:
            if not is_library(imported):
                used.append(self._follow(importlib.import_module(imported), rest))
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        if is_kit(function):  # its inputs are in the key; their classes have code to count
            self._reach([type(cell) for cell in cells], function.__annotations__.values())
            cells = []
        held = self.describe((function.__defaults__, function.__kwdefaults__, cells))
        self._lines[module].add(f"{name} {code.digest} {held} {used}")
        return f"{name} {code.digest} {held}" if "<" in name or not is_kit(function) else name

    def _follow(self, value: Any, attributes: list[str]) -> str:
        while attributes and isinstance(value, ModuleType) and not is_library(value.__name__):
            self._watch(vars(value), attributes[0])
            value, attributes = getattr(value, attributes[0], None), attributes[1:]
        if not isinstance(value, ModuleType):
            self.attributes.update(attributes)
        return self.describe(value)

    def _watch(self, scope: Mapping[str, Any], name: str) -> None:
        value = scope.get(name)
        content = value.copy() if type(value) in (list, dict, set) else None  # type: ignore[union-attr]
        self.checks.append((scope, lambda: scope.get(name) is value and content in (None, value)))

    def _reach(self, *groups: Iterable[Any]) -> None:
        for annotation in (annotation for group in groups for annotation in group):
            if isinstance(annotation, type) and is_kit(annotation):
                self.describe(annotation)
            self._reach(typing.get_args(annotation))

    def _class(self, kind: type) -> str:
        if not is_library(kind.__module__):
            self.describe(kind.__bases__)
            self._reach(inspect.get_annotations(kind).values())
            # A framework calls methods, such as `forward`, that our own code never names.
            is_called = not is_kit(kind) or any(
                not is_kit(base) and base.__module__ not in _PLAIN_BASES for base in kind.__mro__
            )
            for name, member in vars(kind).items():
                is_special = name[:2] == "__"
                if isinstance(member, FunctionType) and (is_called or is_special):
                    self._add_member(kind, name, member)
                elif not is_special:
                    self._members.append((kind, name, member))
        return kind.__qualname__

    def _add_member(self, kind: type, name: str, member: Any) -> None:
        self._watch(vars(kind), name)
        if name != "__repr__":
            self._lines[kind.__module__].add(f"{kind.__qualname__}.{name} {self.describe(member)}")


def _home(function: FunctionType) -> str:
    """Where its code was written; `functools.wraps` overwrites `__module__`."""
    return str(function.__globals__.get("__name__", function.__module__))


def _short(text: str | bytes) -> str:
    content = text.encode(errors="surrogatepass") if isinstance(text, str) else b"bytes" + text
    return hashlib.sha256(content).hexdigest()[:24]

"""Builds the text of a script. It copies the definitions that it needs out of real modules."""

import ast
import builtins
import importlib
import inspect
import re
import symtable
import sys
import textwrap
from collections.abc import Iterator
from functools import cache
from itertools import pairwise

from samebits_daemon.torch_core.errors import UnsupportedError

SCRIPT_HELPERS = "samebits_daemon.runner.repro.script_helpers"
_HELPERS = (SCRIPT_HELPERS, "samebits_daemon.torch_core.", "samebits_daemon.model.")
# A script cannot import these, so it copies what it uses from them. torch's tests need numpy.
_ABSENT = re.compile(r"(samebits|samebits_daemon|torch\.testing\._internal)(\.|$)")
_SIGNATURE = re.compile(r"^( *def \w+\()\n([\w\s,=*]+?),?\n *\):", re.MULTILINE)  # a wrapped one


def is_absent(module: str) -> bool:
    return bool(_ABSENT.match(module))


class Source:
    def __init__(self) -> None:
        self.imports: set[str] = set()
        self._definitions: list[str] = []  # each after those that it uses
        self._helpers: list[str] = []  # last, so that a reader meets the finding first
        self._while_importing = False  # whether what is being resolved runs before `main`
        self._origins: dict[str, str] = {}  # by name
        self.replacements: dict[str, str] = {}  # by name: code to use in place of a copy

    def claim(self, name: str, origin: str) -> bool:
        """Whether the name is new. Raises UnsupportedError if it already names something else."""
        new = name not in self._origins
        if self._origins.setdefault(name, origin) != origin:
            raise UnsupportedError(f"a script cannot hold two things that are named {name}")
        return new

    def define(self, name: str, text: str, module: str = SCRIPT_HELPERS) -> None:
        """Add code, and take from the module whatever the code uses and the script lacks."""
        if self.claim(name, text):
            before = self._while_importing
            self._while_importing |= not text.startswith("def ")
            self.resolve(text, module)
            self._while_importing = before
            self._definitions.append(text)

    def resolve(self, text: str, module: str) -> None:
        imported = {line.split()[-1].partition(".")[0] for line in self.imports}
        for name in _globals_used(symtable.symtable(text, module, "exec")):
            if name in bindings(module):
                self.take(module, name)
            elif name not in {"__file__", *vars(builtins), *imported, *self._origins}:
                raise UnsupportedError(f"the source of {module}.{name} cannot be found")

    def take(self, module: str, name: str) -> None:
        """Copy a top-level definition, or the import that gave the module this name."""
        if name in self.replacements:
            self.define(name, self.replacements[name])
            return
        is_helper = module.startswith(_HELPERS)
        match node := bindings(module)[name]:
            case ast.Import(names=[alias]) if is_absent(alias.name):
                raise UnsupportedError(f"it uses {alias.name} as a whole")
            case ast.ImportFrom(module=str(origin), names=[alias]) if is_absent(origin):
                if alias.asname or name not in bindings(origin):
                    raise UnsupportedError(f"the source of {origin}.{alias.name} cannot be found")
                self.take(origin, name)
            case ast.Import() | ast.ImportFrom():
                self.imports.add(ast.unparse(node))
            case ast.AnnAssign() if module == SCRIPT_HELPERS and (
                name in self._origins or not node.value
            ):
                pass  # the script defines it for itself
            case ast.FunctionDef() if is_helper and not self._while_importing:
                if self.claim(name, text := text_of(node, module)):
                    self.resolve(text, module)
                    self._helpers.append(text)
            case _:
                self.define(name, text_of(node, module), module)

    def import_lines(self, *, standard: bool) -> list[str]:
        chosen = sorted(line for line in self.imports if _is_standard(line) == standard)
        names: dict[str, list[str]] = {}
        for start, _, name in (line.partition(" import ") for line in chosen if " import " in line):
            names.setdefault(start, []).append(name)
        whole = [line for line in chosen if line.startswith("import ")]
        return whole + [f"{start} import {', '.join(each)}" for start, each in names.items()]

    def body(self) -> str:
        text = ""
        for earlier, each in pairwise(["", *self._definitions, *reversed(self._helpers)]):
            apart = any(re.search(r"^(def|class) ", one, re.MULTILINE) for one in (earlier, each))
            text += ("\n\n\n" if apart else "\n") + each
        return text.lstrip("\n")


def _is_standard(line: str) -> bool:
    return line.split()[1].partition(".")[0] in sys.stdlib_module_names


def _globals_used(table: symtable.SymbolTable) -> Iterator[str]:
    def used(scope: symtable.SymbolTable) -> Iterator[str]:
        for symbol in scope.get_symbols():
            if symbol.is_referenced() and symbol.is_global():
                yield symbol.get_name()
        for child in scope.get_children():
            yield from used(child)

    own = {s.get_name() for s in table.get_symbols() if s.is_assigned() or s.is_imported()}
    return (name for name in dict.fromkeys(used(table)) if name not in own)


@cache
def parsed(module: str) -> tuple[ast.Module, list[str]]:
    text = inspect.getsource(importlib.import_module(module))
    return ast.parse(text), text.split("\n")


@cache
def bindings(module: str) -> dict[str, ast.stmt]:
    """The statement behind each top-level name. An import is cut down to that name."""
    found: dict[str, ast.stmt] = {}
    for node in parsed(module)[0].body:
        match node:
            case ast.FunctionDef() | ast.ClassDef():
                found[node.name] = node
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                found[name] = node
            case ast.Import():
                for alias in node.names:
                    found.setdefault(alias.asname or alias.name.split(".")[0], ast.Import([alias]))
            case ast.ImportFrom(level=0):
                for alias in node.names:
                    found[alias.asname or alias.name] = ast.ImportFrom(node.module, [alias], 0)
    return found


def text_of(node: ast.stmt, module: str) -> str:
    """A statement as it was written, without its annotations, which would need more imports."""
    first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
    text = textwrap.dedent("\n".join(parsed(module)[1][first - 1 : node.end_lineno]))
    data = text.encode()  # ast counts columns in bytes
    starts = [0, 0, *(match.end() for match in re.finditer(b"\n", data))]
    cuts = []
    for annotation, mark, then in _annotations(ast.parse(text)):
        start = data.rindex(mark, 0, starts[annotation.lineno] + annotation.col_offset)
        end = starts[annotation.end_lineno or 0] + (annotation.end_col_offset or 0)
        tight = mark == b":" and then and data[end : end + 3] == b" = "
        cuts.append((start, end + 3, b"=") if tight else (start, end, b""))
    for start, end, replacement in sorted(cuts, reverse=True):
        data = data[:start].rstrip(b" ") + replacement + data[end:]
    return _SIGNATURE.sub(_on_one_line, data.decode())


def _on_one_line(signature: re.Match[str]) -> str:
    line = f"{signature[1]}{' '.join(signature[2].split())}):"
    return line if len(line) <= 100 else signature[0]


def _annotations(tree: ast.AST) -> Iterator[tuple[ast.expr, bytes, bool]]:
    """Each with the mark that opens it, and whether it is a parameter's."""
    for node in ast.walk(tree):
        if isinstance(node, ast.arg) and node.annotation:
            yield node.annotation, b":", True
        elif isinstance(node, ast.FunctionDef) and node.returns:
            yield node.returns, b"->", False
        elif isinstance(node, ast.AnnAssign) and node.value:
            yield node.annotation, b":", False

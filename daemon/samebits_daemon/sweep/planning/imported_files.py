"""Finds the files that a workload file imports, so that they can be sent along with it."""

import ast
import os
import re
import subprocess
import sys
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

from samebits.errors import InvalidRequestError
from samebits_daemon.model.names import nearest

# A user's file with one of these names would shadow a module that the runner needs.
_NEVER_NEIGHBOURS = {*sys.stdlib_module_names, "samebits", "samebits_daemon", "torch", "numpy"}
_WHERE_INSTALLED = """\
import importlib.util, sys
spec = importlib.util.find_spec(sys.argv[1])
print(*(spec and (spec.submodule_search_locations or [spec.origin])) or (), sep="\\n")
"""


def read_source(path: Path) -> bytes:
    """Read as Python does, so that saving a file on Windows does not change its digest."""
    try:
        return re.sub(b"\r\n?", b"\n", path.read_bytes().removeprefix(BOM_UTF8))
    except OSError as error:
        problem = f"cannot read workload file {path}: {error.strerror}"
        if isinstance(error, FileNotFoundError) and (meant := similar_file(path)):
            problem += f". Did you mean {meant!r}?"
        raise InvalidRequestError(problem) from None


def similar_file(path: Path) -> str:
    """Return the file in the same folder that this path may be a typo for. Empty if none."""
    try:
        stem = nearest(path.stem, (file.stem for file in path.parent.glob("*.py") if file != path))
    except OSError:
        return ""
    return stem and f"{stem}.py"


class ImportedFiles:
    """What a workload file imports, directly or not. Files go by their path from an import root.

    They are looked for beside the file and in `folders`, and then above its package and in the
    current folder. From those last two, a library that is installed unchanged is left out.
    """

    def __init__(self, path: Path, source: bytes, folders: Sequence[Path]) -> None:
        self.sources: dict[str, bytes] = {}
        self.folders: dict[str, Path] = {}  # each file's import root
        self.module = ""  # the file's dotted name, if it must be imported with its package
        self._path, self._given = path, folders
        self._installed: dict[str, bool] = {}  # by top-level name

        imports = (n for n in ast.walk(_parsed(path, source)) if isinstance(n, ast.ImportFrom))
        levels = max((each.level for each in imports), default=0)
        self._root = _above_package(path, levels)
        self._own = path.relative_to(self._root).with_suffix("").parts
        if not levels:
            self._follow([(path.parent, path.name, source)])
        from_root = (file for file, folder in self.folders.items() if folder == self._root)
        if levels or (self._own[1:] and any(f.startswith(f"{self._own[0]}/") for f in from_root)):
            self._follow_in_package()

    def _follow_in_package(self) -> None:
        own = self._own
        if own[0] in _NEVER_NEIGHBOURS or any("." in part for part in own):
            raise InvalidRequestError(
                f"{self._path} must be imported with its package, and {'/'.join(own)!r} is not "
                "free as a module's name: rename the folder or the file"
            )
        self.module = ".".join(own).removesuffix(".__init__")
        self._follow(self._add(_files_of(own, [self._root])))

    def _follow(self, waiting: list[tuple[Path, str, bytes]]) -> None:
        while waiting:
            folder, file, source = waiting.pop()
            # For the rest of a package, a file beside the workload file must not hide a library.
            beside = folder == self._path.parent or folder / file == self._path
            for module in _imported_modules(_parsed(folder / file, source), file.split("/")[:-1]):
                if module[0] not in _NEVER_NEIGHBOURS:
                    waiting += self._add(self._find(module, beside or folder in self._given))

    def _add(self, found: Sequence[tuple[Path, str]]) -> list[tuple[Path, str, bytes]]:
        """Returns those that are new, with their sources."""
        new = [(at, file, read_source(at / file)) for at, file in found if file not in self.sources]
        for folder, file, source in new:
            self.sources[file], self.folders[file] = source, folder
        return new

    def _find(self, module: Sequence[str], beside: bool) -> list[tuple[Path, str]]:
        top = module[0]
        if self.module and top == self._own[0]:
            return _files_of(module, [self._root])
        if found := _files_of(module, [*[self._path.parent] * beside, *self._given]):
            return found
        for folder in (self._root if self._own[1:] else None, _current_folder()):
            if folder and (found := _files_of(module, [folder])):
                if top not in self._installed:
                    self._installed[top] = _uses_installed(top, *found[-1])
                return [] if self._installed[top] else found
        return []


def _current_folder() -> Path | None:
    try:
        return Path.cwd()
    except FileNotFoundError:  # it was deleted under a daemon
        return None


def _above_package(path: Path, levels: int) -> Path:
    """The file's import root. Its relative imports climb `levels`, with `__init__.py` or not."""
    if levels >= len(path.parents):
        raise InvalidRequestError(f"{path} has a relative import that leads out of every folder")
    root = path.parents[levels]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root = root.parent
    return root


def _files_of(module: Sequence[str], folders: Sequence[Path]) -> list[tuple[Path, str]]:
    """The files that importing it runs, outermost first, each with its import root."""
    found = []
    for depth in range(1, len(module) + 1):
        stem = "/".join(module[:depth])
        candidates = product(folders, (f"{stem}/__init__.py", f"{stem}.py"))
        found += [each for each in candidates if os.path.isfile(Path(*each))][:1]  # noqa: PTH113
    return found


def _uses_installed(name: str, folder: Path, file: str) -> bool:
    """Whether an installed library can stand for its checkout in `folder`: it has the same code."""
    installed = _installed_copy(name, folder, file)
    if installed is None:
        return False
    copies = (each.relative_to(installed.parent) for each in [installed, *installed.rglob("*.py")])
    both = (each for each in copies if (folder / each).is_file())
    edited = next(
        (x for x in both if read_source(folder / x) != read_source(installed.parent / x)), None
    )
    compiled = (each.relative_to(installed.parent) for each in installed.rglob("*.so"))
    if edited and not all((folder / each).exists() for each in compiled):
        raise InvalidRequestError(
            f"{folder / edited} differs from the installed {name}, and its folder lacks the "
            f"compiled parts of {installed}. To test your edits, use `pip install -e`. To test "
            "the installed library, run samebits and keep the workload file outside that folder"
        )
    return edited is None


def _installed_copy(name: str, folder: Path, file: str) -> Path | None:
    """The folder or module of a library of this name that has this file.

    It asks a Python that starts as a runner does, since ours may have the current folder first.
    """
    command = [sys.executable, "-P", "-c", _WHERE_INSTALLED, name]
    # `PYTHONPATH=.` installs nothing: another node would lack the folder.
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    others = (each for each in entries if each and Path(each).resolve() != folder.resolve())
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(others)}
    said = subprocess.run(command, env=variables, capture_output=True, text=True)
    places = map(Path, filter(None, said.stdout.splitlines()))
    return next((place for place in places if (place.parent / file).is_file()), None)


def _parsed(path: Path, source: bytes) -> ast.Module:
    try:
        return ast.parse(source, path.name)
    except (SyntaxError, ValueError) as error:
        if source.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise InvalidRequestError(f"{path} is UTF-16: save it as UTF-8") from None
        line = f", line {error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        cause = error.msg if isinstance(error, SyntaxError) else str(error)
        if text := (getattr(error, "text", None) or "").strip():
            cause += f", in {text[:200]!r}"
        raise InvalidRequestError(f"{path}{line}: SyntaxError: {cause}") from None


def _imported_modules(tree: ast.AST, package: list[str]) -> Iterator[list[str]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else []
            base = base + (node.module.split(".") if node.module else [])
            yield from ([*base, alias.name] for alias in node.names)

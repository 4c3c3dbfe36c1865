"""A reproducer's second file, for the long helpers that few findings need."""

from collections.abc import Callable

from samebits_daemon.runner.repro.source import Source

_MODULE = "repro_support"


class Support:
    def __init__(self, script: Source) -> None:
        self._script, self._source = script, Source()

    def imported(self, code: Callable[..., object]) -> str:
        """Copy a class or a function here, and let the script import it. Returns its name."""
        name = code.__name__
        self._source.take(code.__module__, name)
        self._script.define("sys.path", "sys.path.insert(0, str(HERE))")
        self._script.replacements[name] = f"from {_MODULE} import {name}"
        self._script.take(code.__module__, name)
        return name

    def files(self) -> dict[str, bytes]:
        if not (body := self._source.body()):
            return {}
        imports = ["\n".join(self._source.import_lines(standard=each)) for each in (True, False)]
        parts = ['"""Helpers for the script beside this file."""', *imports, f"{body}\n"]
        return {f"{_MODULE}.py": "\n\n".join(filter(None, parts)).encode()}

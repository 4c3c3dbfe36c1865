"""`--html`, `--junit`, `--markdown` and `--csv`: the files that a report is written to."""

import errno
import os
import secrets
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

import click

from samebits.errors import InvalidRequestError, SamebitsError, UnavailableError
from samebits.records import Report, Severity
from samebits_daemon.cli import opening
from samebits_daemon.cli.streams import complain, emit, remark

STANDARD_OUTPUT = "-"
_FORMATS = {
    "html": "Also write the report as one web page.",
    "junit": "Also write JUnit XML, whose failures follow --fail-on.",
    "markdown": "Also write the determinism table as Markdown.",
    "csv": "Also write the determinism table as CSV. One FILE may be -, for standard output.",
}


@dataclass(frozen=True)
class Exports:
    files: dict[str, str]  # by format

    @property
    def take_standard_output(self) -> bool:
        return STANDARD_OUTPUT in self.files.values()

    def check(self, as_json: bool) -> None:
        """Raise InvalidRequestError before the sweep if a file cannot be written."""
        taken = {STANDARD_OUTPUT: "--json"} if as_json else {}
        for form, file in self.files.items():
            target = file if file == STANDARD_OUTPUT else os.path.realpath(file)
            if file.endswith(".py"):  # as in `samebits run --html model.py`
                raise InvalidRequestError(
                    f"--{form} takes a file to write, and {file} looks like a workload file"
                )
            if target in taken:
                where = "standard output" if file == STANDARD_OUTPUT else file
                raise InvalidRequestError(f"{taken[target]} and --{form} both write to {where}")
            taken[target] = f"--{form}"
            try:
                if file != STANDARD_OUTPUT:
                    _check_writable(file)
            except OSError as error:
                problem = f"--{form}: cannot write {file!r}: {error.strerror}"
                raise InvalidRequestError(problem) from None

    def write(self, report: Report, *, fail_on: Severity, server: str | None) -> bool:
        """Return whether every file was written. A failure does not stop the other files."""
        from samebits_daemon.report.commands import command

        try:
            texts = self._texts(report, fail_on, server) if self.files else {}
        except SamebitsError as error:
            complain(f"cannot read the observations: {error}")
            texts = {}
        unwritten = dict(self.files)
        for form, text in texts.items():
            if write_file(form, self.files[form], text):
                del unwritten[form]
        if unwritten:
            again = [part for form, file in unwritten.items() for part in (f"--{form}", file)]
            again += ["--fail-on", fail_on] if fail_on is not Severity.ERROR else []
            retry = command("show", report.sweep.id, *again, server=server)
            remark(f"The sweep is kept. To try again: {retry}")
        return not unwritten

    def _texts(self, report: Report, fail_on: Severity, server: str | None) -> dict[str, str]:
        from samebits_daemon.report import columns
        from samebits_daemon.report.exports import determinism
        from samebits_daemon.report.exports.junit import junit_xml
        from samebits_daemon.report.grid import Grid, fill
        from samebits_daemon.report.page.sweep import sweep_page

        layouts = {
            form: columns.one_each(report) if form == "csv" else columns.folded(report)
            for form in self.files
        }
        grids = {layout: Grid(report, layout) for layout in set(layouts.values())}
        with opening.records(server) as source:
            fill(list(grids.values()), source.list_observations(report.sweep.id))
        writers: dict[str, Callable[[Grid], str]] = {
            "html": lambda grid: sweep_page(grid, fail_on=fail_on, server=server),
            "junit": lambda grid: junit_xml(grid, fail_on=fail_on, server=server),
            "markdown": determinism.markdown_table,
            "csv": determinism.csv_table,
        }
        return {form: writers[form](grids[layout]) for form, layout in layouts.items()}


def export_options(command: Callable[..., int]) -> Callable[..., int]:
    """Add the four options to a command, which gets them as one checked `exports` argument."""

    @wraps(command)
    def checked(**options: Any) -> int:
        given = {form: options.pop(form) for form in _FORMATS}
        exports = Exports({form: file for form, file in given.items() if file is not None})
        exports.check(options["as_json"])
        return command(exports=exports, **options)

    decorated: Callable[..., int] = checked
    for form, text in reversed(_FORMATS.items()):
        decorated = click.option(f"--{form}", metavar="FILE", help=text)(decorated)
    return decorated


def write_file(form: str, file: str, text: str) -> bool:
    """Return whether it was written, and say why if it was not."""
    try:
        _write(file, text)
    except OSError as error:
        complain(f"--{form}: cannot write {file!r}: {error.strerror}")
    except UnavailableError as error:
        complain(str(error))
    else:
        return True
    return False


def _is_stream(path: Path) -> bool:
    """Whether it is a pipe, a device, or a file that is already open, such as /dev/stdout."""
    open_already = path.is_relative_to("/dev/fd") or str(path) in ("/dev/stdout", "/dev/stderr")
    return path.exists() and (open_already or not path.is_file())


def _temporary_path(path: Path) -> Path:
    return path.with_name(f".samebits-{secrets.token_hex(6)}.tmp")


def _check_writable(file: str) -> None:
    path = Path(file)
    if not file or file.endswith("/") or path.is_dir():
        code = errno.EISDIR if file else errno.ENOENT
        raise OSError(code, os.strerror(code))
    if _is_stream(path):  # opening a pipe would block, and closing it would end its reader
        if not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    elif path.exists():
        path.open("ab").close()
    else:
        path = Path(os.path.realpath(path))
        path.open("xb").close()
        path.unlink()


def _write(file: str, text: str) -> None:
    """Replace the file atomically if its folder allows that, and otherwise write it in place."""
    if file == STANDARD_OUTPUT:
        emit(text)
        return
    data, path = text.encode(), Path(file)
    if _is_stream(path):
        with path.open("ab") as stream:
            stream.write(data)
        return
    path = Path(os.path.realpath(path))
    draft = _temporary_path(path)
    try:
        draft.write_bytes(data)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    except OSError as error:
        # The file may be writable in a read-only folder, or be mounted into a container.
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY):
            raise
        path.write_bytes(data)
    finally:
        if draft.exists():
            draft.unlink()

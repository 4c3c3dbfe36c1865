"""Puts a reproducer's files together."""

import io
import textwrap

import torch

from samebits.records import Check
from samebits_daemon.messages.repro import ScriptSpec
from samebits_daemon.model.checks import GRADCHECKS
from samebits_daemon.model.flags.values import Flags
from samebits_daemon.runner.case.prepared_case import PreparedCase
from samebits_daemon.runner.repro import settings
from samebits_daemon.runner.repro.call_writer import CallWriter, data_files, users_files
from samebits_daemon.runner.repro.expressions import literal
from samebits_daemon.runner.repro.main_writer import MainWriter
from samebits_daemon.runner.repro.source import Source

SCRIPT = "repro.py"
DEVICE_VARIABLE = "REPRO_DEVICE"

_OPENING = '"""Exits 1 if the finding below shows, 0 if it does not, and 2 if it cannot run."""'
_NEVER_1_BY_ACCIDENT = """\
status = 2  # until there is a verdict: Python's own status after a crash would be 1
atexit.register(lambda: os._exit(status))
sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")"""
_VERDICT = """\
print("The finding shows" if status else "The finding does not show", "under", torch.__version__)"""


def write(
    prepared: PreparedCase, check: Check, spec: ScriptSpec
) -> tuple[dict[str, bytes], list[str]]:
    """The files by path, the script first, and notes for the user."""
    source = Source()
    source.imports |= {"import atexit", "import os", "import sys", "import torch"}
    source.claim("SECOND_PROCESS", "")
    if prepared.device.type != "cpu":
        _write_device(source, prepared, spec)
    call_writer = CallWriter(source, prepared, check, spec)
    call_writer.write()
    main_writer = MainWriter(source, call_writer, prepared, check, spec)
    main_writer.write()

    restarts = spec.across_processes or spec.other_flags is not None
    ending = ["if not SECOND_PROCESS:", f"    {_VERDICT}"] if restarts else [_VERDICT]
    parts = [
        _OPENING,
        "\n#\n".join(map(_comment, spec.header)),
        "\n".join(source.import_lines(standard=True)),
        _NEVER_1_BY_ACCIDENT,
        "\n".join(_variables(spec, restarts)),
        "\n".join(source.import_lines(standard=False)),
        "\n".join(_switches(spec, check)),
        source.body() + "\n",
        "\n".join(["status = int(main())", *ending]),
    ]
    text = "\n\n".join(filter(None, parts)) + "\n"
    files = {SCRIPT: text.encode()}
    for name, tensors in main_writer.data(text).items():
        torch.save(tensors, buffer := io.BytesIO())
        files[name] = buffer.getvalue()
    files |= call_writer.support.files()
    imported = {line.split()[1].partition(".")[0] for line in source.import_lines(standard=False)}
    notes = [f"The workload also needs {name}." for name in sorted(imported - {"torch"})]
    return files | users_files(spec.suite) | data_files(spec.suite, prepared.store), notes


def _comment(paragraph: str) -> str:
    """Wraps text as a comment. Escaping line ends keeps a user's text from becoming code."""
    lines = []
    for line in paragraph.split("\n"):
        safe = "".join(each if each.isprintable() else repr(each)[1:-1] for each in line)
        indent = " " * (len(safe) - len(safe.lstrip()))
        lines += textwrap.wrap(safe, 98, subsequent_indent=indent * 2, break_on_hyphens=False)
    return "\n".join(f"# {line}" for line in lines)


def _write_device(source: Source, prepared: PreparedCase, spec: ScriptSpec) -> None:
    named = f"os.environ.get({literal(DEVICE_VARIABLE)}, {literal(spec.device.torch_device)})"
    lines = [f"DEVICE = torch.device({named})"]
    if hasattr(torch.get_device_module(prepared.device), "set_device"):
        lines += ["if DEVICE.index is not None:"]
        lines += ["    torch.get_device_module(DEVICE).set_device(DEVICE)"]
    source.define("DEVICE", "\n".join(lines))


def _variables(spec: ScriptSpec, restarts: bool) -> list[str]:
    def assignments(flags: Flags) -> list[str]:
        wanted = settings.variables(flags, spec.device)
        if spec.across_processes and flags.get("compile"):
            wanted["TORCHINDUCTOR_FORCE_DISABLE_CACHES"] = "1"  # they would replay the autotuning
        return [f"os.environ[{literal(k)}] = {literal(v)}" for k, v in wanted.items()]

    first = ["ENVIRONMENT = dict(os.environ)", 'SECOND_PROCESS = "REPRO_RESULT" in os.environ']
    ours = assignments(spec.flags)
    theirs = ours if spec.other_flags is None else assignments(spec.other_flags)
    return (first if restarts else []) + _by_process(ours, theirs)


def _switches(spec: ScriptSpec, check: Check) -> list[str]:
    ours = settings.calls(spec.flags)
    theirs = ours if spec.other_flags is None else settings.calls(spec.other_flags)
    lines = _by_process(ours, theirs)
    if check in GRADCHECKS and spec.flags.get("compile"):
        lines += ["import torch._functorch.config"]
        lines += ["torch._functorch.config.donated_buffer = False  # or backward runs only once"]
    return lines


def _by_process(ours: list[str], theirs: list[str]) -> list[str]:
    if ours == theirs:
        return ours
    first, second = ([f"    {line}" for line in each or ["pass"]] for each in (ours, theirs))
    return ["if not SECOND_PROCESS:", *first, "else:", *second]

"""What Inductor needs of this machine for a config with `compile=true`."""

import os
import re
import subprocess
import tempfile
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from samebits_daemon.dispatch.process.exit_reasons import ending, last_informative_lines
from samebits_daemon.doctor.diagnosis import Diagnosis, DiagnosisLevel

_SECONDS = 60
# A kernel of Inductor's is a shared library that uses OpenMP and the C++ library.
_KERNEL = b"#include <cstddef>\n#include <omp.h>\nint f() { return omp_get_max_threads(); }\n"
_OPTIONS = ("-fopenmp", "-shared", "-fPIC", "-x", "c++", "-")
# The folders that Inductor searches.
_INCLUDES = (
    "from sysconfig import get_path as p; print(p('include'));print(p('include', 'posix_prefix'))"
)
_ONLY_COMPILED = "Only configs with compile=true need it."


class _CommandError(Exception):
    pass


def _run(*command: str, given: bytes = b"") -> str:
    try:
        done = subprocess.run(command, input=given, capture_output=True, timeout=_SECONDS)
    except OSError as error:
        raise _CommandError(error.strerror) from None
    except subprocess.TimeoutExpired:
        raise _CommandError(f"no answer in {_SECONDS} s") from None
    if done.returncode:
        raise _CommandError(
            last_informative_lines(done.stderr, 3) or f"it {ending(done.returncode)}"
        )
    return os.fsdecode(done.stdout)


def _standard() -> str:
    """Torch 2.13 asks for C++20. For an older one, 17 is the least that it may ask for."""
    try:
        release = tuple(map(int, re.findall(r"\d+", version("torch"))[:2]))
    except PackageNotFoundError:
        release = ()
    return "c++20" if release >= (2, 13) else "c++17"


def compiler() -> Diagnosis:
    command = os.environ.get("CXX", "g++")  # as Inductor chooses it
    try:
        with tempfile.TemporaryDirectory(prefix="samebits-") as folder:
            _run(
                command,
                f"-std={_standard()}",
                *_OPTIONS,
                "-o",
                f"{folder}/kernel.so",
                given=_KERNEL,
            )
    except OSError as error:
        message = f"There is no temporary folder to build in: {error.strerror}."
        return Diagnosis("compiler", DiagnosisLevel.UNCHECKED, message)
    except _CommandError as error:
        message = f"{command!r} cannot build a C++ library with OpenMP: {str(error).rstrip('.')}."
        advice = f"Install g++, or set CXX to the path of a compiler. {_ONLY_COMPILED}"
        return Diagnosis("compiler", DiagnosisLevel.PROBLEM, message, advice)
    return Diagnosis("compiler", DiagnosisLevel.OK, f"{command} builds a C++ library with OpenMP.")


def headers(python: str) -> Diagnosis:
    """Check for Python.h. `python` is the path of a Python, or of its environment's folder."""
    python = f"{python}/bin/python" if os.path.isdir(python) else python  # noqa: PTH112
    try:
        folders = list(dict.fromkeys(_run(python, "-I", "-c", _INCLUDES).splitlines()))
    except _CommandError as error:
        return Diagnosis("headers", DiagnosisLevel.UNCHECKED, f"{python} does not run: {error}.")
    if any(os.access(Path(folder, "Python.h"), os.R_OK) for folder in folders):
        return Diagnosis("headers", DiagnosisLevel.OK, f"{python} has its Python.h.")
    return Diagnosis(
        "headers",
        DiagnosisLevel.PROBLEM,
        f"{python} has no Python.h in {' or '.join(folders) or 'any folder'}.",
        f"Install that Python's headers: python3-dev, or python3-devel. {_ONLY_COMPILED}",
    )

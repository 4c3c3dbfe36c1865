"""Workload files in packages and projects, and scripts that are no workload files."""

import shutil
import sys
from pathlib import Path

import pytest

from samebits import InvalidRequestError
from samebits_daemon.messages import Freeze, Load
from samebits_daemon.suites import neighbours
from samebits_daemon.suites.loading import load_suite
from samebits_daemon.sweep.planning.sources import read_suite
from tests.runner.large_cases import Runner
from tests.suites.projects import project, write

PACKAGE = {"pkg/__init__.py": "", "pkg/util.py": "K = 2"}


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    (root := tmp_path / "project").mkdir()
    monkeypatch.chdir(root)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(sys, "argv", ["runner"])
    yield root
    neighbours._remove_modules()


def constant(suite):
    (workload,) = load_suite(suite).values()
    (sample,) = workload.samples("")
    return workload.function(None, None)(sample).item()


@pytest.mark.parametrize(
    ("file", "imports", "others"),
    [
        ("pkg/work.py", "from .util import K", PACKAGE),
        ("pkg/work.py", "from pkg.util import K", PACKAGE),
        ("pkg/my-work.py", "from . import util\nK = util.K", PACKAGE),
        ("pkg/deep/work.py", "from ..util import K", PACKAGE | {"pkg/deep/__init__.py": ""}),
        ("pkg/__init__.py", "from .util import K", PACKAGE),
        ("pkg/work.py", "from .util import K", {"pkg/util.py": "K = 2"}),
        (
            "pkg/work.py",
            "from pkg.util import K",
            PACKAGE | {"pkg/__init__.py": "from . import work"},
        ),
        (
            "src/pkg/work.py",
            "from other import K",
            {"src/pkg/__init__.py": "", "src/other.py": "K = 2"},
        ),
        (
            "checks/x.py",
            "from lib.m import K",
            {"lib/m.py": "from .n import K", "lib/n.py": "K = 2"},
        ),
        # As a script's neighbour, it comes first and needs no package.
        (
            "pkg/work.py",
            "from util import K",
            PACKAGE | {"pkg/__init__.py": "1 / 0", "util.py": "K = 3"},
        ),
        # It does not hide a library from the rest of the package.
        (
            "pkg/work.py",
            "from .a import K",
            PACKAGE | {"pkg/a.py": "import click\nK = 2", "pkg/click.py": "1 / 0"},
        ),
        # A library has this name, but not this module.
        ("checks/x.py", "from rich.mine import K", {"rich/mine.py": "K = 2"}),
    ],
)
def test_a_file_loads_on_a_node_that_lacks_its_project(root, monkeypatch, file, imports, others):
    for name in [name for name in sys.modules if name.partition(".")[0] == "rich"]:
        monkeypatch.delitem(sys.modules, name)
    suite = read_suite(project(root, file, imports, others))
    shutil.rmtree(root)
    assert (suite.name, constant(suite)) == (Path(file).stem, 2)


def test_a_package_is_found_from_any_folder_and_edits_count(root, monkeypatch):
    project(root, "pkg/work.py", "from .util import K", PACKAGE | {"elsewhere/x": ""})
    monkeypatch.chdir("elsewhere")
    first = read_suite(Path("../pkg/work.py"))
    write(root, {"pkg/util.py": "K = 5"})
    second = read_suite(Path("../pkg/work.py"))
    assert first.digest != second.digest
    assert (constant(first), constant(second)) == (2, 5)


@pytest.mark.parametrize("module", ["own_kernels/__init__.py", "own_kernels.py"])
def test_an_edit_of_a_checkout_wins_over_its_installed_copy(root, tmp_path, monkeypatch, module):
    write(tmp_path / "site", {module: "K = 2"})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    file = project(root, "checks/x.py", "from own_kernels import K", {module: "K = 2"})
    assert read_suite(file).neighbours == {}
    write(root, {module: "K = 3"})
    assert constant(read_suite(file)) == 3


def test_an_edited_checkout_without_its_compiled_parts_is_refused(root, tmp_path, monkeypatch):
    sources = {"own_kernels/__init__.py": "from .ops import K", "own_kernels/ops.py": "K = 2"}
    write(tmp_path / "site", sources | {"own_kernels/_C.so": ""})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    file = project(root, "checks/x.py", "from own_kernels import K", sources)
    assert read_suite(file).neighbours == {}
    write(root, {"own_kernels/ops.py": "K = 3"})
    with pytest.raises(
        InvalidRequestError, match=r"ops\.py differs from the installed own_kernels"
    ):
        read_suite(file)
    write(root, {"own_kernels/_C.so": ""})
    assert constant(read_suite(file)) == 3


def test_a_project_on_the_python_path_is_still_sent(root, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ".")
    file = project(root, "checks/x.py", "from lib.m import K", {"lib/m.py": "K = 2"})
    assert list(read_suite(file).neighbours) == ["lib/m.py"]


def test_what_is_not_sent_is_found_in_the_folder_or_named(root):
    by_name = "import importlib, pathlib\nK = importlib.import_module('lib.late').K"
    by_name += " * int(pathlib.Path(__file__).with_name('k.txt').read_text())"
    others = {"lib/__init__.py": by_name, "lib/late.py": "K = 2", "lib/k.txt": "3"}
    suite = read_suite(project(root, "checks/x.py", "from lib import K", others))
    assert constant(suite) == 6
    shutil.rmtree(root)
    with pytest.raises(
        InvalidRequestError, match=r"'lib\.late' \(__init__\.py, line 2\)\. It is not"
    ):
        load_suite(suite)


@pytest.mark.parametrize("folder", ["json", "v1.2"])
def test_a_package_that_cannot_be_imported_says_why(root, folder):
    with pytest.raises(InvalidRequestError, match="rename the folder"):
        read_suite(project(root, f"{folder}/work.py", "from .util import K", {}))


@pytest.mark.parametrize(
    ("script", "said"),
    [
        (
            "import argparse\np = argparse.ArgumentParser()\np.add_argument('x')\np.parse_args()",
            "(my train.py, line 4): my train.py: error: the following arguments are required: x.",
        ),
        (
            "import click\nclick.command()(click.argument('data')(lambda data: 0))()",
            "Missing argument 'DATA'.",
        ),
        ("import sys\nsys.exit('usage: train.py DATA')", ": usage: train.py DATA."),
        ("raise SystemExit(3)", ": status 3."),
        ("import argparse\nargparse.ArgumentParser().parse_args()", "it has no workloads"),
    ],
)
def test_a_script_shows_its_own_message_and_points_to_trace(root, script, said):
    write(root, {"jobs/my train.py": script})
    with pytest.raises(InvalidRequestError) as raised:
        load_suite(read_suite(Path("jobs/my train.py")))
    assert said in str(raised.value)
    assert "samebits trace -- python " in str(raised.value)
    assert "my train.py' ARGUMENTS" in str(raised.value)


LATE_IMPORT = """
import samebits, torch

@samebits.workload(inputs=lambda: (torch.ones(()),))
def scaled(x):
    from util import K
    return x * K
"""


def test_an_import_inside_a_function_finds_its_own_files_module(root):
    """A soak or a rerun goes back and forth between files, in one runner."""
    runner, cases = Runner(root, LATE_IMPORT), {}
    for name, factor in (("two", 2), ("three", 3)):
        (root / name).mkdir()
        (root / name / "util.py").write_text(f"K = {factor}")
        (root / name / f"{name}.py").write_text(LATE_IMPORT)
        runner.answer(Load(read_suite(root / name / f"{name}.py")))
        (cases[factor],) = runner.answer(Freeze(name, "scaled", "")).cases
    for factor in (2, 3, 2, 3):
        (output,) = runner.outputs(runner.observe(cases[factor]).kept[0]).values()
        assert output.item() == factor


def test_a_file_does_not_find_the_modules_of_an_earlier_one(root):
    load_suite(read_suite(project(root, "a/x.py", "from util import K", {"a/util.py": "K = 2"})))
    with pytest.raises(InvalidRequestError, match="No module named 'util'"):
        load_suite(read_suite(project(root, "b/y.py", "from util import K", {})))

"""Runs the commands that the README and the guides show, and parses those of every page.

The commands come from the pages themselves. A new one is run, unless `NOT_RUN` gives a reason.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path

import pytest

from samebits_daemon.cli.group import samebits
from tests.deploy.shipped import tool
from tests.docs.manual import GUIDES, PAGES, ROOT, commands, example_files, inline_code, name
from tests.server.daemon import started

BIN = Path(sys.executable).parent
FIRST_SWEEP = "samebits run race.py"  # every page starts from its store and its finding
FIRST_TRACE = "samebits trace -- python train.py"
COMPILES = "--config compiled"  # takes over a minute, so it is left to `make test-all`

NOT_RUN = {
    r"make test$": "it is what runs this test",
    r"make demo$": "it takes minutes, so `make test-all` runs it, in test_the_demo_works",
    r"pip install ": "it needs a package index; tests/end_to_end/test_install.py installs extras",
    r"docker ": "it needs Docker; tests/deploy validates the files",
    r"(\S+ \| )?kubectl ": "it needs a cluster; tests/deploy validates the manifests",
    r"(python3 -m venv|/opt/samebits/bin/pip|install|cp|sed) .*(/opt|/etc|torch|constraints)": (
        "it installs into /opt or /etc as root"
    ),
    r"systemctl |systemd-sysusers$": "it changes this machine; tests/deploy validates the units",
}

DAEMON_SETTINGS = """
[security]
tls_certificate = "deploy/secrets/tls.crt"
tls_key = "deploy/secrets/tls.key"
operator_token_file = "deploy/secrets/operator-token"

[[schedules]]
name = "nightly"
cron = "@yearly"
suites = ["model.py"]
configs = ["default"]
processes = 1
"""


def can_run(command):
    return not any(re.match(pattern, command) for pattern in NOT_RUN)


def narrowed(command):
    """The same command with less work to do."""
    if command.startswith("samebits tolerances"):
        return f"{command} --runs 4"
    if command.startswith("samebits gate record"):
        return f"{command} --match matvec --dtype float32 --processes 1"
    if command.startswith("samebits gate check"):
        return f"{command} --budget 5m"  # for a busy machine
    if command.startswith("pytest"):
        return f"{command} --samebits-processes 1"
    if not re.search(r"\bsamebits run\b", command):
        return command
    whole_suite = not re.search(r"\.py|--match|--baseline|run step", command)
    return f"{command} --processes 1" + " --match matvec" * whole_suite


class Shell:
    """A reader's terminal: a folder with the manual's example files, and a store of its own."""

    def __init__(self, folder):
        self.folder, self.home, self.exports = folder, folder / "home", []
        for each in ("deploy", "examples"):
            shutil.copytree(ROOT / each, folder / each, ignore=shutil.ignore_patterns("secrets"))
        for file, text in example_files().items():
            (folder / file).write_text(text)

    def run(self, command, status=0):
        path = f"{BIN}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            ["bash", "-e", "-o", "pipefail", "-c", "\n".join([*self.exports, command])],
            cwd=self.folder,
            env=os.environ | {"PATH": path, "SAMEBITS_HOME": str(self.home)},
            capture_output=True,
            text=True,
            timeout=500,
        )
        assert done.returncode == status, f"{command}\n{done.stdout}{done.stderr}"
        if command.startswith("export "):
            self.exports.append(command)
        return done.stdout

    def first_id(self, command, key):
        return json.loads(self.run(f"{command} --json"))[key][0]["id"]

    def follow(self, steps):
        """Run the commands in order, with real values in place of their placeholders."""
        with ExitStack() as stack:
            daemon = None
            for command, status in steps:
                if "localhost:7447" in command:
                    daemon = daemon or stack.enter_context(self._daemon())
                    command = command.replace("localhost:7447", daemon.address)
                if "FINDING" in command:
                    command = command.replace("FINDING", self.first_id("samebits show", "findings"))
                if "WAIVER" in command:
                    waiver = self.first_id("samebits waive --list", "waivers")
                    command = command.replace("WAIVER", waiver)
                self.run(narrowed(command.replace("SWEEP", "latest")), status)

    def _daemon(self):
        settings = self.folder / "samebits.toml"
        settings.write_text(DAEMON_SETTINGS)
        return started(self.home, "--settings", settings)


@pytest.fixture(scope="module")
def first_sweep(tmp_path_factory):
    """The shell that ran the README's example, and what it printed."""
    shell = Shell(tmp_path_factory.mktemp("first"))
    # More repeats, since a busy machine can hide the race.
    return shell, shell.run(f"{narrowed(FIRST_SWEEP)} --repeats 10")


def follow(page, folder, first_sweep, *, compiling=False):
    steps = [
        (command, status)
        for command, status in commands(page)
        if can_run(command)
        and command not in (FIRST_SWEEP, FIRST_TRACE)
        and (COMPILES in command) == compiling
    ]
    if any("make-secrets" in command for command, _ in steps):
        tool("openssl")
    shell = Shell(folder)
    shutil.copytree(first_sweep[0].home, shell.home)
    shell.follow(steps)


@pytest.fixture(scope="module")
def followed(request, tmp_path_factory, first_sweep):
    """A future for each selected page. Two pages run at once."""
    pages = [
        item.callspec.params["page"]
        for item in request.session.items
        if getattr(item, "function", None) is test_the_commands_work
    ]
    with ThreadPoolExecutor(2) as pool:
        yield {
            page: pool.submit(follow, page, tmp_path_factory.mktemp("page"), first_sweep)
            for page in pages
        }


def test_the_readme_shows_the_real_finding(first_sweep):
    def without_figures(text):
        """They differ from run to run, as do the device's name and so the finding's id."""
        return " ".join(re.sub(r"cpu:\S+|\d[\w.,-]*|\b[0-9a-f]{16}\b", "", text).split())

    shown = re.search(rf"(?s)\$ {FIRST_SWEEP}\n(.*?)```", (ROOT / "README.md").read_text())[1]
    assert without_figures(shown) in without_figures(first_sweep[1])


def test_the_readme_shows_the_real_trace(tmp_path):
    shown = re.search(rf"(?s)\$ {FIRST_TRACE} .*?\n(.*?)```", (ROOT / "README.md").read_text())[1]
    assert shown in (ROOT / "docs/guides/trace.md").read_text()
    printed = Shell(tmp_path).run(FIRST_TRACE, status=1)
    assert re.sub(r"\de-\d+", "", shown) in re.sub(r"\de-\d+", "", printed)


@pytest.mark.parametrize("page", GUIDES, ids=name)
def test_the_commands_work(page, followed):
    followed[page].result()


@pytest.mark.slow
def test_the_commands_that_compile_work(tmp_path_factory, first_sweep):
    for page in GUIDES:
        follow(page, tmp_path_factory.mktemp("page"), first_sweep, compiling=True)


@pytest.mark.slow
def test_the_demo_works(tmp_path):
    assert "\n\t$(BIN)/python examples/demo.py\n" in (ROOT / "Makefile").read_text()
    printed = Shell(tmp_path).run("python examples/demo.py")
    assert "Passed: no finding at or above error" in printed
    assert "samebits_run_divergence_ratio" in printed


def test_every_reason_for_not_running_a_command_is_still_needed():
    shown = [command for page in GUIDES for command, _ in commands(page)]
    assert [each for each in NOT_RUN if not any(re.match(each, line) for line in shown)] == []


def programs(command):
    """The words of each program in a pipeline, without redirections and leading variables."""
    words = shlex.split(re.sub(r"^(\w+=\S+ )+| > \S+$", "", command))
    return [list(group) for is_pipe, group in groupby(words, "|".__eq__) if not is_pipe]


def subcommand(words):
    """The command that the words after `samebits` name, and its arguments."""
    found, rest = samebits.commands[words[0]], words[1:]
    return (found.commands[rest[0]], rest[1:]) if rest and words[0] == "gate" else (found, rest)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_samebits_accepts_the_options(page):
    for command, _ in commands(page):
        for words in programs(command):
            if words[0] == "samebits":
                found, rest = subcommand(words[1:])
                found.make_context(found.name, rest)

    # A command in a sentence may leave out its arguments, so only its names are checked.
    for text in inline_code(page):
        if match := re.match(r"samebits ([a-z]+)", text):
            found = subcommand([match[1], *text.split()[2:]])[0]
            known = {each for option in found.params for each in option.opts}
            assert set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", text)) <= known, text


def not_run():
    shown = {command for page in GUIDES for command, _ in commands(page) if not can_run(command)}
    others = (command for page in PAGES for command, _ in commands(page))
    return sorted(shown | {command for command in others if command.startswith(("make ", "pip "))})


@pytest.mark.parametrize("command", not_run())
def test_the_real_program_accepts_a_command_that_is_not_run(command, tmp_path):
    """Each program reads its options in order, so a `--help` at the end makes it do no more."""
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for named in re.findall(r"'\.\[(.*)\]'", command):
        assert set(named.split(",")) <= set(extras["optional-dependencies"])

    *_, (program, *arguments) = programs(command)
    if program == "docker" and arguments[0] == "compose":
        program, arguments = "docker-compose", arguments[1:]
    if not (found := shutil.which(Path(program).name, path=f"{BIN}:{os.environ['PATH']}")):
        pytest.skip(f"needs {program}")
    nowhere = {"DOCKER_HOST": f"unix://{tmp_path}/none", "KUBECONFIG": str(tmp_path / "none")}
    done = subprocess.run(
        [found, *arguments, "--dry-run" if program == "make" else "--help"],
        cwd=ROOT,
        env=os.environ | nowhere,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr

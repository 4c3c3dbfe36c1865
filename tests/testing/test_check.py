"""`samebits.check`, called as a user's test would."""

import pickle
import shlex
import subprocess
import sys
import threading

import pytest
import torch

import samebits
from samebits_daemon.store import Store
from samebits_daemon.store.repositories.retention import Retention
from samebits_daemon.suites.pickled import source_of
from samebits_daemon.tensors.blob_store import BlobStore
from samebits_daemon.testing.imports import uninstalled_modules
from tests.cli.suggested import run_as_printed
from tests.dispatch.cluster import user_cluster
from tests.runner.storages import in_storages

QUICKLY = {"configs": "deterministic,threads=1", "processes": 1}


def doubled(x):
    """No runner can import this file."""
    return 2 * x


def twice_its_gradient(x):
    y = x.clone()
    y.register_hook(lambda gradient: 2 * gradient)
    return y


class Model(torch.nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.linear, self.norm = torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4)
        self.finish = lambda x: doubled(x) * scale

    def forward(self, x, alias):
        assert x.untyped_storage().data_ptr() == alias.untyped_storage().data_ptr()
        assert alias.stride() == (1, 4)
        return self.finish(self.norm(self.linear(x))), torch.rand(2)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("SAMEBITS_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("SAMEBITS_STORE_URL", f"sqlite:///{tmp_path}/home/users.sqlite")
    return tmp_path / "home"


def test_a_module_passes_and_leaves_no_trace(home):
    model, x = Model(3.0), torch.randn(8, 4)

    def state():
        tensors = [torch.get_rng_state(), *model.state_dict().values(), x]
        flags = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()
        return [each.tolist() for each in tensors], flags, model.linear.weight.grad

    before = state()
    with pytest.warns(samebits.FindingWarning, match=r"draws from torch at test_check.py:\d+"):
        report = samebits.check(model, x, x.T, checks=["forward", "backward"], **QUICKLY)
    assert (report.sweep.coverage.ok, report.gaps, report.exit_status()) == (2, (), 0)
    assert state() == before
    assert list(home.rglob("*")) == [home / "tests"]


@pytest.mark.slow
def test_a_wrong_lambda_fails_on_a_ray_cluster_and_can_be_explained_afterwards(home):
    x = torch.randn(8, requires_grad=True)
    with user_cluster("far") as cluster:
        with pytest.raises(AssertionError) as raised:
            samebits.check(
                lambda x: twice_its_gradient(doubled(x)), x, ray=cluster.address, **QUICKLY
            )
        suggested = str(raised.value).partition("Find the cause: ")[2]
        assert "It showed again." in run_as_printed(suggested, home)
    report = pickle.loads(pickle.dumps(raised.value)).report
    (finding,) = report.findings
    assert (finding.kind, report.devices[0].node) == ("gradcheck_failed", "far")
    first, second, third = str(raised.value).splitlines()
    assert first == "<lambda>: 1 finding at or above error; 3 of 3 observations ok."
    assert finding.message in second

    kept, no_url, *command = shlex.split(third.removeprefix("Find the cause: "))
    assert command == ["samebits", "explain", "--ray", cluster.address, finding.id]
    assert no_url == "SAMEBITS_STORE_URL="
    (folder,) = (home / "tests").iterdir()
    assert kept == f"SAMEBITS_HOME={folder}"
    with Store(folder, "sqlite:///store.sqlite") as store:
        assert store.findings.get_finding(finding.id)[1] == finding
    assert list(home.iterdir()) == [home / "tests"]


@pytest.mark.parametrize("checks", [(), ["forward"]])
def test_a_declared_form_is_checked_whichever_checks_are_named(home, checks):
    with pytest.raises(samebits.CheckFailedError, match="variant_mismatch"):
        samebits.check(doubled, torch.ones(2), same_as=torch.neg, checks=checks, **QUICKLY)


def test_the_callers_autocast_reaches_the_runners(home):
    with torch.autocast("cpu", torch.bfloat16):
        report = samebits.check(
            lambda x: x @ x, torch.randn(8, 8), raise_exception=False, processes=1
        )
    configs = ("default,autocast=bfloat16", "deterministic,autocast=bfloat16")
    assert report.sweep.request.configs == configs
    assert (report.gaps, report.exit_status()) == ((), 0)


@pytest.fixture
def send(tmp_path, monkeypatch):
    """Gives the variables of the file as a runner has run it, and the sizes of what was sent."""
    monkeypatch.setattr("samebits._workload.declared", [])

    def send(function, *inputs, modules=(sys.modules[__name__],)):
        store = BlobStore(tmp_path)
        source, files = source_of(function, inputs, {}, {"name": "f"}, modules, store)
        exec(source, loaded := {"path_of": store.path})
        return loaded, [len(source), *map(store.size, files)]

    return send


def test_only_what_a_runner_could_not_import_is_sent_along(send):
    names = {module.__name__ for module in uninstalled_modules()}
    assert {__name__, "tests.dispatch.cluster"} <= names
    assert not {name.partition(".")[0] for name in names} & {"torch", "samebits", "pytest", "os"}
    assert sum(send(torch.nn.ReLU(), modules=uninstalled_modules())[1]) < 5000


def test_a_function_that_is_sent_keeps_its_place_in_the_source(send):
    loaded = send(doubled)[0]
    assert loaded["function"] is not doubled
    assert loaded["function"].__code__.co_filename == __file__


class Tagged(torch.Tensor):
    pass


@pytest.mark.parametrize(
    "wrapped",
    [
        lambda view: view,
        torch.nn.Parameter,
        lambda view: view.as_subclass(Tagged),
        lambda view: view.view(torch.uint32),
    ],
    ids=["tensor", "parameter", "subclass", "newer dtype"],
)
def test_only_the_elements_of_views_are_sent_whether_given_or_captured(send, wrapped):
    table = torch.arange(1e6).view(-1, 100)
    given, captured = wrapped(table[5000:5003, 7]), wrapped(table[5001, 6:9])
    loaded, sizes = send(lambda x: captured, given)
    assert sum(sizes) < 20_000
    sent = loaded["inputs"].args[0], loaded["function"](None)
    for copy, own in zip(sent, (given, captured), strict=True):
        assert (copy.tolist(), copy.stride()) == (own.tolist(), own.stride())
        assert (copy.data_ptr() % 64, copy.requires_grad) == (
            own.data_ptr() % 64,
            own.requires_grad,
        )
    assert sent[0].untyped_storage().data_ptr() == sent[1].untyped_storage().data_ptr()
    assert in_storages(sent) - {0} == {x for each in (given, captured) for x in each.tolist()}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint32])
def test_large_weights_are_files_of_their_own_and_keep_their_aliasing(send, dtype):
    weight = torch.arange(400_000).view(-1, 500).to(dtype)
    given = weight, weight[3:].T, weight.clone()
    loaded, sizes = send(abs, *given)
    assert (sizes[1], sum(sizes) - sizes[1] < 5000) == (weight.nbytes, True)
    sent = loaded["inputs"].args
    assert [each.tolist() for each in sent] == [each.tolist() for each in given]
    assert sent[0].untyped_storage() is sent[1].untyped_storage() is not sent[2].untyped_storage()
    assert weight.untyped_storage().resizable()


@pytest.mark.slow
def test_a_models_weights_are_stored_once_and_go_into_its_reproducer(tmp_path, monkeypatch):
    monkeypatch.setenv("SAMEBITS_HOME", str(tmp_path))
    model = torch.nn.Linear(3000, 3000).eval()

    def wrong(x):
        return model(x) + (x.dtype == torch.float32)

    options = {"checks": "forward", "home": tmp_path, "raise_exception": False, **QUICKLY}
    (finding,) = samebits.check(wrong, torch.randn(1, 3000), **options).findings
    assert sum(x.stat().st_size for x in tmp_path.glob("tensors/*/*")) < 1.01 * model.weight.nbytes
    with Store(tmp_path) as store:
        assert store.retention.prune(Retention()) == ""
    command = [sys.executable, "-m", "samebits_daemon", "repro", finding.id, "--no-shrink"]
    subprocess.run([*command, "-o", tmp_path / "repro"], check=True)
    script = subprocess.run([sys.executable, tmp_path / "repro/repro.py"], capture_output=True)
    assert b"The finding shows" in script.stdout, script.stderr


def holding(lock):
    return lambda x: (lock, x)[1]


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (holding(threading.Lock()), {}, "cannot be pickled .*lock.* Declare it with"),
        (3, {}, "must be callable"),
        (abs, {"configs": ["determinstic"]}, "did you mean 'deterministic'"),
        (abs, {"fail_on": "warn"}, "did you mean 'warning'"),
        (abs, {"allow": "crashed"}, "only refused and unsupported can be allowed"),
        (abs, {"dtypes": [torch.float32, "float33"]}, "unknown dtype 'float33'"),
        (abs, {"repeats": 0}, "repeats must be from 1"),
        (abs, {"ray": ""}, "address is empty"),
    ],
)
def test_bad_input_is_named_before_anything_runs(home, function, options, message):
    with pytest.raises(samebits.InvalidRequestError, match=message):
        samebits.check(function, torch.ones(1), **options)
    assert not list(home.glob("tests/*"))


def test_a_missing_extra_is_named():
    code = "import sys, samebits; sys.modules.update(torch=None, rich=None); samebits.check(abs, 1)"
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "InvalidRequestError" in said
    assert "needs the `runner` extra (missing: rich, torch)" in said

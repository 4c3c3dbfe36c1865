"""`samebits capture` on real jobs, and every command that takes its folder."""

import json
import signal
import stat
import subprocess
import sys

import pytest

from samebits import Client
from tests.recordings.shell import answer, environment, free_port, run, samebits, write
from tests.server.daemon import eventually, started

TRAIN = """
    import os, sys, torch
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    {before}
    for step in range(4):
        loss = model(torch.randn(2 + step, 8)).square().mean()
        {during}
        loss.backward()
        optimizer.step()
        print("took step", step, flush=True)
    model(torch.ones(1, 8))
"""
RACE = """
    import torch
    torch.set_num_threads(4)
    slots, weights = torch.randint(32, (2_000_000,)), torch.randn(2_000_000)
    torch.zeros(32).index_put_((slots,), weights, accumulate=True)
"""
QUICK = ("--processes", "1", "--repeats", "2")


def train(folder, before="", during=""):
    write(folder, "train.py", TRAIN.format(before=before, during=during))


def capture(folder, *options, command=("python", "train.py"), **more):
    return samebits(folder, "capture", "-o", "step", *options, "--", *command, **more)


def ops(folder):
    return {
        each["name"]: each for each in json.loads((folder / "step/ops.json").read_text())["ops"]
    }


def test_the_chosen_step_is_saved_for_its_owner_only_and_the_job_is_ended(tmp_path):
    train(tmp_path, before="os.umask(0)")
    (tmp_path / "step").mkdir(mode=0o777)
    command = ("python", "train.py", "--hf-token", "hunter2")
    done = capture(tmp_path, "--step", "12", "--first-step", "10", command=command)
    assert "took step 1\nCaptured step 12 in step: " in done.stdout
    assert done.stdout.endswith("Replay it with: samebits run step\n")
    saved = ops(tmp_path)
    assert saved["addmm@Sequential.0"]["tensors"][1]["shape"] == [4, 8]
    assert saved["mm@Sequential.2:backward"]["source"] == "train.py:7"
    assert saved["_foreach_addcdiv_:optimiser"]["source"] == "train.py:10"
    folder = tmp_path / "step"
    assert {each.name for each in folder.iterdir()} == {"capture.json", "ops.json", "tensors"}
    modes = {stat.S_IMODE(each.stat().st_mode) for each in (folder, *folder.rglob("*"))}
    assert modes == {0o600, 0o700}
    assert "hunter2" not in (folder / "capture.json").read_text()


@pytest.mark.parametrize(
    ("options", "command", "status", "message"),
    [
        ((), ("true",), 3, "no torch op was seen"),
        (("--step", "5"), ("true",), 3, "no optimiser step was seen"),
        ((), ("sh", "-c", "exit 7"), 7, "exited with status 7"),
        ((), ("train.py",), 2, "Put `python` before it"),
        (("--max-size", "lots"), ("true",), 2, "is no size"),
        (("--max-size", "500"), ("true",), 2, "is under 16KiB"),
        (("--step", "1", "--first-step", "2"), ("true",), 2, "is before --first-step"),
    ],
)
def test_no_folder_is_left_when_nothing_is_captured(
    tmp_path, capsys, monkeypatch, options, command, status, message
):
    from samebits_daemon.cli import main

    monkeypatch.chdir(tmp_path)
    assert main(["capture", "-o", "step", *options, "--", *command]) == status
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
@pytest.mark.parametrize("step", [4, 100])
def test_a_step_that_is_never_reached(tmp_path, step):
    train(tmp_path)
    said = capture(tmp_path, "--step", step, status=3).stderr
    assert f"ended after 4 steps, before step {step}. Its last was --step 3." in said
    assert not (tmp_path / "step").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("failure", "status"), [("sys.exit(5)", 5), ("os.abort()", 134)])
def test_a_job_that_fails_in_the_step_keeps_the_ops_up_to_there(tmp_path, failure, status):
    train(tmp_path, during=f"step == 1 and {failure}")
    assert "only the ops up to there" in capture(tmp_path, "--step", "1", status=status).stderr
    assert list(ops(tmp_path))[-1] == "mean"


@pytest.mark.slow
def test_a_job_that_keeps_running_gets_the_same_result(tmp_path):
    train(tmp_path, during="print(loss.item().hex())")
    plain = run(tmp_path, "python", "train.py").stdout
    assert capture(tmp_path, "--step", "1", "--keep-running").stdout.startswith(plain)


@pytest.mark.slow
def test_a_server_is_captured_until_it_is_stopped(tmp_path):
    script = """
        import threading, time, torch
        model = torch.nn.Linear(4, 4).eval()
        (thread := threading.Thread(target=torch.nn.Bilinear(1, 1, 1), args=[torch.ones(1)] * 2)).start()
        thread.join()
        with torch.inference_mode():
            model(torch.ones(2, 4))
        print("serving", flush=True)
        time.sleep(600)
    """  # noqa: E501
    write(tmp_path, "serve.py", script)
    command = ["samebits", "capture", "-o", "step", "--", "python", "serve.py"]
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment(), stdout=subprocess.PIPE, text=True
    ) as process:
        assert process.stdout.readline() == "serving\n"
        process.send_signal(signal.SIGTERM)
        assert "Bilinear: runs in another thread" in process.stdout.read()
    assert "linear@Linear" in ops(tmp_path)
    samebits(tmp_path, "run", "step", *QUICK)


@pytest.mark.slow
@pytest.mark.parametrize("rank", [None, 1, 2])
def test_one_rank_of_torchrun_is_captured(tmp_path, rank):
    train(
        tmp_path,
        before='torch.distributed.init_process_group("gloo"); '
        "model = torch.nn.parallel.DistributedDataParallel(model)",
        during='torch.ones(20 + int(os.environ["RANK"])).sin()',
    )
    command = ("torchrun", "--nproc-per-node=2", "--master-addr=127.0.0.1")
    command += (f"--master-port={free_port()}", "train.py")
    options = ("--step", "2", *(() if rank is None else ("--rank", rank)))
    done = capture(
        tmp_path, *options, command=command, status=3 * (rank == 2), GLOO_SOCKET_IFNAME="lo"
    )
    if rank == 2:
        assert "No process on this machine had rank 2" in done.stderr
        return
    assert f"on rank {rank or 0} " in done.stdout
    assert "c10d.allreduce_:backward: is a collective" in done.stdout
    assert ops(tmp_path)["sin"]["tensors"][0]["shape"] == [20 + (rank or 0)]
    samebits(tmp_path, "run", "step", *QUICK)


@pytest.mark.slow
def test_a_compiled_model_stays_compiled_and_its_matmuls_are_captured(tmp_path):
    train(tmp_path, before="model = torch.compile(model, dynamic=True)")
    assert "compiled region: has generated kernels" in capture(tmp_path, "--step", "2").stdout
    assert {"aten.addmm.out", "aten.mm.out"} <= {each["op"] for each in ops(tmp_path).values()}
    report = answer(tmp_path, "run", "step", *QUICK)
    assert "The capture step lacks all or part of compiled region." in report["sweep"]["notes"]
    assert (report["findings"], report["gaps"]) == ([], [])


@pytest.mark.slow
def test_a_custom_op_runs_where_its_library_is_installed(tmp_path):
    library = """
        import os, torch

        @torch.library.custom_op("fast::noisy", mutates_args=())
        def noisy(x: torch.Tensor) -> torch.Tensor:
            return x + int.from_bytes(os.urandom(2))
    """
    (tmp_path / "site").mkdir()
    write(tmp_path / "site", "fast_ops.py", library)
    write(tmp_path, "train.py", "import fast_ops, torch\nfast_ops.noisy(torch.ones(3))")
    installed = {"PYTHONPATH": str(tmp_path / "site")}
    assert "fast.noisy is replayed only where fast_ops is" in capture(tmp_path, **installed).stdout
    (gap,) = answer(tmp_path, "run", "step", *QUICK)["gaps"]
    assert (gap["workload"], gap["status"]) == ("fast.noisy", "unsupported")
    report = answer(tmp_path, "run", "step", *QUICK, **installed)
    found = next(each for each in report["findings"] if each["kind"] == "nondeterministic")
    samebits(tmp_path, "repro", found["id"], "-o", "bug", **installed)
    run(tmp_path, sys.executable, "bug/repro.py", status=1, **installed)


@pytest.mark.slow
def test_a_race_is_found_explained_reproduced_and_measured_without_the_folder(tmp_path):
    write(tmp_path, "train.py", RACE)
    assert "a run with no optimiser step" in capture(tmp_path).stdout
    home = {"SAMEBITS_HOME": str(tmp_path / "home")}
    report = answer(tmp_path, "run", "step", "--repeats", "20", "--match", "index_put_", **home)
    (found,) = (each for each in report["findings"] if each["severity"] != "info")
    assert (found["kind"], found["config"]) == ("nondeterministic", "captured")
    assert found["message"].startswith("index_put_ at train.py:4 ")

    (tmp_path / "step").rename(tmp_path / "moved")
    explained = samebits(tmp_path, "explain", found["id"], **home).stdout
    assert "aten.index_put_" in explained
    assert (explained.count("train.py:4"), "workloads.py" in explained) == (2, False)
    assert "deterministic=true" in explained
    samebits(tmp_path, "repro", found["id"], "-o", "bug", **home)
    assert "torch.ops.aten.index_put_.default" in (tmp_path / "bug/repro.py").read_text()
    run(tmp_path, sys.executable, "bug/repro.py", status=1)
    assert "index_put_" in samebits(tmp_path, "tolerances", "--runs", "4", **home).stdout
    samebits(tmp_path, "run", "--cases-from", "latest", "--config", "deterministic", **home)


@pytest.mark.slow
def test_a_daemon_schedules_it_against_a_baseline(tmp_path):
    train(tmp_path)
    capture(tmp_path, "--step", "1")
    settings = """
        [[schedules]]
        name = "nightly"
        cron = "@yearly"
        suites = ["./step"]
        processes = 1
    """
    write(tmp_path, "samebits.toml", settings)
    with (
        started(tmp_path / "state", "--settings", tmp_path / "samebits.toml") as daemon,
        Client(daemon.address) as client,
    ):
        server = ("--server", daemon.address)
        first = answer(tmp_path, "run", "step", *QUICK, *server)
        assert first["coverage"]["ok"] == len(ops(tmp_path))
        again = answer(tmp_path, "run", "--baseline", first["sweep"]["id"], *QUICK, *server)
        assert [each["name"] for each in again["configs"]] == ["captured"]
        assert (again["coverage"]["ok"], again["findings"]) == (first["coverage"]["ok"], [])
        scheduled = client.trigger_schedule("nightly").id
        eventually(lambda: client.get_sweep(scheduled).state.finished)
        assert client.get_sweep(scheduled).coverage.ok == first["coverage"]["ok"]


BIAS_BEFORE_A_NORM = """
    import torch
    from torch import nn
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 4))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(2):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(torch.randn(32, 8)), torch.randint(4, (32,))).backward()
        optimizer.step()
"""


def test_a_sum_that_is_meant_to_cancel_is_no_warning(tmp_path):
    write(tmp_path, "train.py", BIAS_BEFORE_A_NORM)
    capture(tmp_path, "--step", "1")
    report = answer(tmp_path, "run", "step", "--match", "sum*", *QUICK, SAMEBITS_HOME=str(tmp_path))
    assert report["coverage"]["ok"] == 2
    assert {each["severity"] for each in report["findings"]} == {"info"}

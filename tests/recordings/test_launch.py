"""What `record` and `trace` follow, and what passes through them."""

import json
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import psutil
import pytest

from tests.recordings.shell import answer, environment, record, run, samebits, write

DRAWS = """
    import os, torch

    def work():
        torch.manual_seed(int(os.environ.get("SEED", 0)))
        return torch.rand(8).sum().item()

    def test_it():
        work()

    if __name__ == "__main__":
        print("the script's output", work())
"""


def test_output_and_status_pass_through_and_json_moves_the_output_aside(tmp_path):
    write(tmp_path, "job.py", DRAWS + "        raise SystemExit(7)\n")
    done = record(tmp_path, "a", "job.py", options=["--json"], status=7)
    assert json.loads(done.stdout) | {"format": 0} == {
        "format": 0,
        "recording": "a",
        "status": 7,
        "ops": 3,
        "steps": 0,
        "processes": 1,
        "problem": "",
    }
    assert "the script's output" in done.stderr
    assert record(tmp_path, "b", "job.py", status=7).stdout.startswith("the script's output")
    found = answer(tmp_path, "diff", "a", "b")
    assert found["message"] == "Identical as far as they go: 3 ops agree."
    assert "The job of a exited with status 7." in found["notes"]


def test_it_follows_a_shell_script_that_replaces_pythonpath_into_pytest_and_a_module(tmp_path):
    (tmp_path / "src").mkdir()
    write(tmp_path / "src", "job.py", DRAWS)
    write(
        tmp_path,
        "job.sh",
        """
        export PYTHONPATH=src
        SEED=0 python -m job
        pytest -q -p no:cacheprovider src/job.py
    """,
    )
    for name in "01":
        done = samebits(tmp_path, "record", "-o", name, "sh", "job.sh", SEED=name)
        assert "of 2 processes" in done.stderr
    found = answer(tmp_path, "diff", "0", "1", status=1)
    assert (found["cause"], found["first_op"]["source"]) == ("random_numbers", "src/job.py:5")


def test_it_follows_a_python_that_has_only_torch_and_keeps_its_sitecustomize(tmp_path):
    run(tmp_path, sys.executable, "-m", "venv", "--without-pip", "other")
    (packages,) = tmp_path.glob("other/lib/*/site-packages")
    for name in ("torch", "torchgen", "typing_extensions.py"):
        (packages / name).symlink_to(Path(sysconfig.get_path("purelib"), name))
    (tmp_path / "site").mkdir()
    write(tmp_path / "site", "sitecustomize.py", "print('their own')")
    write(tmp_path, "job.py", DRAWS)
    done = samebits(tmp_path, "record", "-o", "a", "other/bin/python", "job.py", PYTHONPATH="site")
    assert "No module named 'numpy'" in done.stderr
    assert done.stdout.count("their own") == 2  # in samebits, and in the job
    assert "recorded 3 ops" in done.stderr


def test_a_pools_tasks_are_compared_whichever_worker_takes_them(tmp_path):
    write(
        tmp_path,
        "job.py",
        """
        import multiprocessing, sys, time, torch

        def task(number):
            time.sleep(0.3 * (number == int(sys.argv[1])))
            x = torch.ones(300, 300) * number  # it needs threads, which the parent never started
            return (x + (number == 3 and len(sys.argv) > 2)).sum().item()

        torch.from_numpy(__import__("numpy").ones(100_000))  # only its digest uses threads
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(task, range(4), chunksize=1)
    """,
    )
    for name, arguments in {"a": ["0"], "b": ["1"], "c": ["0", "changed"]}.items():
        record(tmp_path, name, "job.py", *arguments)
    assert answer(tmp_path, "diff", "a", "b")["message"] == "Identical: 21 ops agree."
    assert answer(tmp_path, "diff", "a", "c", status=1)["first_op"]["name"] == "aten.add"


@pytest.mark.parametrize("command", [["trace"], ["record", "-o", "a"]])
def test_a_command_with_no_torch_op_is_never_identical(tmp_path, command):
    done = samebits(tmp_path, *command, "--", "python", "-c", "print(1)", status=3)
    assert "No torch op was seen" in done.stdout + done.stderr
    assert "dentical" not in done.stdout


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["trace"], "Missing argument"),
        (["trace", "train.py"], "cannot run 'train.py': No such file or directory. Put `python`"),
        (["trace", "--steps", "5:5", "true"], "holds no step"),
        (["trace", "--steps", "-1:", "true"], "is no window"),
        (["trace", "--steps", "1:3", "--first-step", "9", "true"], "ends before --first-step"),
        (["trace", "--html", "no/page.html", "true"], "cannot write"),
        (["record", "-o", ".", "true"], "is not empty"),
    ],
)
def test_bad_usage_is_refused_before_anything_runs(tmp_path, words, said):
    (tmp_path / "kept").write_text("kept")
    assert said in samebits(tmp_path, *words, status=2).stderr
    assert [each.name for each in tmp_path.iterdir()] == ["kept"]


def started(folder, *words):
    """samebits, once the job has printed its process id."""
    command = ["samebits", *words, "python", "job.py"]
    process = subprocess.Popen(command, cwd=folder, env=environment(), stdout=subprocess.PIPE)
    return process, psutil.Process(int(process.stdout.readline()))


WAITS = """
    import os, signal, sys, time
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(42))
    print(os.getpid(), flush=True)
    time.sleep(300)
"""


def test_record_leaves_a_signal_to_the_job(tmp_path):
    write(tmp_path, "job.py", WAITS)
    process, _ = started(tmp_path, "record", "-o", "a")
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 42


def test_an_interrupted_trace_ends_the_job(tmp_path):
    write(tmp_path, "job.py", WAITS)
    process, job = started(tmp_path, "trace")
    process.send_signal(signal.SIGTERM)
    assert (process.wait(), job.is_running()) == (130, False)


def test_a_failure_of_the_recorder_spares_the_job_and_is_never_identical(tmp_path):
    write(
        tmp_path,
        "job.py",
        """
        import resource, signal, torch
        torch.ones(1)
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))  # as a full disk would
        print(sum(torch.full((2,), n).sum().item() for n in range(5000)))
    """,
    )
    done = record(tmp_path, "a", "job.py", status=3)
    assert (done.stdout, "File too large" in done.stderr) == ("24995000\n", True)
    assert answer(tmp_path, "diff", "a", "a", status=3)["identical"] is None


def test_a_recording_keeps_no_secret_from_the_command(tmp_path):
    words = [
        "--hf_token",
        "s3cr3t",
        "--api-key=s3cr3t",
        "--max-tokens",
        "64",
        "DB_PASSWORD=s3cr3t x",
    ]
    samebits(tmp_path, "record", "-o", "a", "true", *words, status=3)
    kept = json.loads((tmp_path / "a" / "recording.json").read_text())["command"]
    assert kept == ["true", *(word.replace("s3cr3t", "...") for word in words)]

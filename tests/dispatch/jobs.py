"""Small jobs for real runners, and ways to wait for what processes do."""

import json
import textwrap
import time

import psutil

from samebits.records import Check, Status
from samebits_daemon.messages import Freeze, Job, Observe, Tasks
from samebits_daemon.sweep.planning.sources import read_suite

# Each workload does its deed while its inputs are made, so one Freeze task sets it off.
TROUBLE = """
import ctypes, json, os, pathlib, signal, subprocess, sys, time
import samebits, torch

HERE = pathlib.Path({folder!r})

def deed(action):
    def inputs():
        action()
        return (torch.arange(4.0),)
    samebits.workload(inputs=inputs, name=action.__name__)(lambda x: x + 1)

def note(name, value):
    (HERE / "draft").write_text(json.dumps(value))
    (HERE / "draft").replace(HERE / name)

@deed
def fine():
    with (HERE / "pids").open("a") as pids:
        print(os.getpid(), file=pids)

@deed
def segfault():
    os.write(2, b"\\x1b[31mabout to read address zero\\x1b[0m\\n")
    ctypes.string_at(0)

@deed
def leave():
    if (child := os.fork()) == 0:  # holds the socket and the output open
        time.sleep(600)
        os._exit(0)
    note("orphan", child)
    os._exit(7)

@deed
def hang():
    note("hanging", [os.getpid(), subprocess.Popen(["sleep", "600"]).pid])
    time.sleep(600)

@deed
def poison():
    raise RuntimeError("device-side assert triggered")

@deed
def stop():
    os.kill(os.getpid(), signal.SIGSTOP)

@deed
def deadlock():
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    lock = ctypes.create_string_buffer(64)
    for _ in range(2):
        ctypes.PyDLL(None).pthread_mutex_lock(lock)  # PyDLL keeps the GIL

@deed
def eat():
    eaten = [torch.ones(2**24) for _ in range(28)]  # under 2 GB, should nothing stop it
    time.sleep(600)

@deed
def leak():
    sys.leaked = [*getattr(sys, "leaked", []), torch.ones(90 * 2**20)]
    time.sleep(0.2)  # for the watch to see it

@deed
def shout():
    for _ in range(150):
        os.write(1, b"x" * 2**20)
        os.write(2, b"\\xff" * 2**20)

@deed
def look():
    facts = dict(environment=dict(os.environ), cwd=os.getcwd(), stdin=sys.stdin.read())
    facts |= dict(hash=hash("text"), address=id(torch.Tensor), threads=torch.get_num_threads())
    facts |= dict(deterministic=torch.are_deterministic_algorithms_enabled())
    note("seen", facts | dict(pid=os.getpid(), group=os.getpgrp(), agent=os.getppid()))
"""


def write_suite(folder, name, source):
    path = folder / f"{name}.py"
    path.write_text(textwrap.dedent(source))
    return read_suite(path)


def trouble(folder):
    return write_suite(folder, "trouble", TROUBLE.format(folder=str(folder)))


def deeds(device, folder, *names, flags=None, timeout=120.0):
    tasks = tuple(Freeze("trouble", name, "") for name in names)
    return Job(device, flags or {}, (trouble(folder),), tasks, timeout)


def collect(node, job_id):
    results = []
    while True:
        batch = node.poll(job_id)
        results += batch.results
        if batch.done:
            return results


def run(node, job):
    job_id = node.start(job)
    try:
        return collect(node, job_id)
    finally:
        node.finish(job_id)


def freeze_and_observe(fleet, devices, folder):
    """Freeze a case on the first device and run it on each. Returns the tensors that they gave."""
    first = fleet.node(devices[0])
    freezing = deeds(devices[0], folder, "fine")
    job_id = first.start(freezing)
    (frozen,) = collect(first, job_id)
    assert frozen.status is Status.OK, frozen.reason
    task = Observe(frozen.answer.cases[0], Check.FORWARD, 2, True)
    blobs = first.get(job_id, inputs := Tasks([task]).inputs)
    first.finish(job_id)
    outputs = []
    for device in devices:
        node = fleet.node(device)
        node.put(blobs)
        assert node.missing([*inputs, "0" * 32]) == ["0" * 32]
        job_id = node.start(Job(device, {}, freezing.suites, (task,), 120.0))
        (ran,) = collect(node, job_id)
        assert ran.status is Status.OK, ran.reason
        outputs.append(node.get(job_id, ran.tensors))
        node.finish(job_id)
    return outputs


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


def noted(folder, name):
    eventually((folder / name).exists)
    return json.loads((folder / name).read_text())


def gone(*pids):
    def ended(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(ended, pids))


def marked(mark):
    """The living processes that inherited TEST_MARK=mark, or that such a process started."""
    found = set()
    for process in psutil.process_iter(["environ"]):
        if (process.info["environ"] or {}).get("TEST_MARK") == mark:
            try:
                found |= {process.pid, *(child.pid for child in process.children(recursive=True))}
            except psutil.NoSuchProcess:
                continue
    return {pid for pid in found if not gone(pid)}

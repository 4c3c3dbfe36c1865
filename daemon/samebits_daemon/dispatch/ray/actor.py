"""A node agent inside a Ray worker. Calls arrive as bytes, and runners get no Ray settings."""

import os
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from msgspec import msgpack

from samebits.records import Device
from samebits_daemon.dispatch.memory.node_memory import NodeMemory, ray_threshold
from samebits_daemon.dispatch.node.agent import Agent
from samebits_daemon.dispatch.process.scratch import Scratch
from samebits_daemon.dispatch.ray.compression import pack_batch, unpack_job
from samebits_daemon.dispatch.ray.messages import AgentOptions
from samebits_daemon.messages import Batch, Job

_STOPPED_SECONDS = 60
_ARGUMENTS: Mapping[str, Any] = {
    "probe": tuple[str],
    "machine": tuple[()],
    "mask_entry": tuple[Device],
    "cpu_runners": tuple[int],
    "room": tuple[float | None],
    "missing": tuple[list[str]],
    "put": tuple[list[bytes]],
    "put_piece": tuple[str, int, int],
    "start": tuple[Job, bytes],
    "poll": tuple[str, float, float],
    "get": tuple[str, list[str]],
    "get_piece": tuple[str, str, int],
    "finish": tuple[str],
    "close": tuple[()],
}


class AgentEndpoint:
    def __init__(self, options: bytes) -> None:
        given = msgpack.decode(options, type=AgentOptions)
        raylet = psutil.Process(int(os.environ.get("RAY_RAYLET_PID") or os.getppid()))
        if given.environment is None:
            environment = _node_environment(raylet.pid)
        else:
            environment = _decoded(given.environment)
        environment = {k: value for k, value in environment.items() if not k.startswith("RAY_")}
        scratch = Scratch(given.folder, detached=True)
        memory = NodeMemory(ray_threshold(os.environ))
        self.agent = Agent(environment, scratch, interpreters=given.interpreters, memory=memory)
        # Ray makes its workers the OOM killer's first choice. Undo that, so that runners go first.
        with suppress(OSError):
            score = Path(f"/proc/{raylet.pid}/oom_score_adj").read_text()
            Path("/proc/self/oom_score_adj").write_text(score)
        threading.Thread(target=_die_with, args=[raylet], daemon=True).start()

    def call(self, method: str, arguments: bytes, *piece: bytes) -> bytes:
        decoded = msgpack.decode(arguments, type=_ARGUMENTS[method])
        if method == "start":  # a long list of tasks comes through the object store
            decoded, piece = (unpack_job(decoded[0], decoded[1] or piece[0]),), ()
        answer = getattr(self.agent, method)(*decoded, *piece)
        return msgpack.encode(pack_batch(answer) if isinstance(answer, Batch) else answer)


def _die_with(raylet: psutil.Process) -> None:
    """Exit when the raylet dies or stays stopped. Otherwise our runners would keep their cards."""
    stopped_for = 0
    with suppress(psutil.NoSuchProcess):
        while raylet.is_running() and (status := raylet.status()) != psutil.STATUS_ZOMBIE:
            stopped_for = stopped_for + 1 if status == psutil.STATUS_STOPPED else 0
            if stopped_for > _STOPPED_SECONDS:
                break
            time.sleep(1)
    os._exit(1)  # the janitor does the rest


def _node_environment(raylet: int) -> dict[str, str]:
    """Return the raylet's environment. In a worker, Ray has changed thread counts and masks."""
    entries = Path(f"/proc/{raylet}/environ").read_bytes().split(b"\0")
    environment = _decoded(dict(entry.split(b"=", 1) for entry in entries if b"=" in entry))
    if environment.get("LD_PRELOAD", "").endswith("/ray/core/libjemalloc.so"):
        del environment["LD_PRELOAD"]
    # A Ray job's runtime environment may be how samebits and torch came to this node.
    for name in ("PATH", "PYTHONPATH"):
        if name in os.environ:
            environment[name] = os.environ[name]
    return environment


def _decoded(environment: Mapping[bytes, bytes]) -> dict[str, str]:
    return {os.fsdecode(name): os.fsdecode(value) for name, value in environment.items()}

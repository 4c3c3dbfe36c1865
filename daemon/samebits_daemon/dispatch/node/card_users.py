"""Finds the cards that other processes compute on, so that a sweep can leave them alone.

It asks each vendor's driver, and opens no card.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from samebits.records import Device
from samebits_daemon.dispatch.node.nvidia_smi import nvidia_smi
from samebits_daemon.dispatch.node.pci import Slot, nvidia_device_file, read, slot
from samebits_daemon.model.names import amount, listed

_MIB = 1 << 20
_LEAST_OF_A_JOB = 64 * _MIB  # a monitor, or an idle MPS server, holds less
_MOST_OF_A_DRIVER = 1536 * _MIB
_HOSTS_PID_NAMESPACE = "pid:[4026531836]"  # a constant of the kernel
_RUNNER = re.compile(r"\0samebits_daemon\.runner\0|/samebits_daemon/dispatch/process/\w+\.py\0")


class _Use(NamedTuple):
    card: Slot | None
    pid: int | None  # None: the driver shows only the memory
    size: int | None
    # The driver may give the host's pid inside a container. This file is then mapped by the user.
    device_file: str = ""


def with_users(
    devices: Sequence[Device], environment: Mapping[str, str], root: Path = Path("/")
) -> list[Device]:
    """Fill in `used_by`. `root` holds sys and proc."""
    vendors = {device.vendor for device in devices}
    # A runner that ends while we look could pass for another process, so look twice.
    if not (first := _others(vendors, environment, root)):
        return list(devices)
    users = {
        card: who for card, who in _others(vendors, environment, root).items() if card in first
    }
    return [replace(each, used_by=users.get(slot(each.pci_address), "")) for each in devices]


def _others(
    vendors: set[str], environment: Mapping[str, str], root: Path
) -> dict[Slot | None, str]:
    uses = [
        *(_nvidia(environment, root) if "nvidia" in vendors else ()),
        *(_amd(root) if "amd" in vendors else ()),
        *(_intel(root) if "intel" in vendors else ()),
    ]
    processes = _Processes(root / "proc", environment)
    by_card = defaultdict(list)
    for use in uses:
        if use.card and (use.size is None or use.size >= _LEAST_OF_A_JOB):
            by_card[use.card].append(use)
    found: dict[Slot | None, str] = {}
    for card, all_uses in by_card.items():
        others = [use for use in all_uses if not processes.is_excused(use.pid)]
        if others and (file := others[0].device_file) and processes.are_in_a_container():
            # Each of our processes that the driver did not name is one of these under another pid.
            unnamed = processes.ours_mapping(file) - {use.pid for use in all_uses}
            hidden = [use for use in others if not processes.maps(use.pid, file)]
            others = [use for use in others if use not in hidden[: len(unnamed)]]
        if others:
            found[card] = listed([processes.describe(use) for use in others])
    return found


def _nvidia(environment: Mapping[str, str], root: Path) -> Iterator[_Use]:
    def rows(query: str) -> list[list[str]]:
        text = nvidia_smi(environment, query, "--format=csv,noheader,nounits")
        return [row for line in text.splitlines() if len(row := line.split(", ")) == 3]

    def use(address: str, pid: int | None, size: int | None) -> _Use:
        return _Use(slot(address), pid, size, nvidia_device_file(address, root))

    named: dict[str, int | None] = {}
    for address, pid, mib in rows("--query-compute-apps=gpu_bus_id,pid,used_memory"):
        size = int(mib) * _MIB if mib.isdecimal() else None  # "[N/A]" under WSL
        so_far = named.get(address, 0)
        named[address] = None if size is None or so_far is None else so_far + size
        yield use(address, int(pid) if pid.isdecimal() else None, size)
    # In a container, newer drivers list only its own processes. A desktop's memory is no job.
    for address, mib, display in rows("--query-gpu=pci.bus_id,memory.used,display_active"):
        known = named.get(address, 0)
        rest = int(mib) * _MIB - known if mib.isdecimal() and known is not None else 0
        if rest > _MOST_OF_A_DRIVER and display != "Enabled":
            yield use(address, None, rest)


def _amd(root: Path) -> Iterator[_Use]:
    kfd = root / "sys/class/kfd/kfd"
    for node in kfd.glob("topology/nodes/*"):
        facts = dict(re.findall(r"^(\w+) (\d+)$", read(node / "properties"), re.MULTILINE))
        location = int(facts.get("location_id", 0))
        card = int(facts.get("domain", 0)), location >> 8 & 0xFF, location >> 3 & 0x1F
        for process in kfd.glob("proc/[0-9]*"):
            size = read(process / f"vram_{read(node / 'gpu_id')}")
            if size.isdecimal() and process.name.isdecimal():
                yield _Use(card, int(process.name), int(size), "/dev/kfd")


def _intel(root: Path) -> Iterator[_Use]:
    """Only root can read these files of other users' processes."""
    computed = re.compile(r"^drm-(?:cycles-ccs|engine-compute):\s*[1-9]", re.MULTILINE)
    for process in (root / "proc").glob("[0-9]*"):
        cards = set()
        for file in _entries(process / "fd"):
            if _target(file).startswith("/dev/dri/"):
                facts = read(process / "fdinfo" / file.name)
                if computed.search(facts) and (address := re.search(r"drm-pdev:\s*(\S+)", facts)):
                    cards.add(slot(address[1]))
        yield from (_Use(card, int(process.name), None) for card in cards)


def _entries(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:
        return []


def _target(link: Path) -> str:
    try:
        return str(link.readlink())
    except OSError:
        return ""


@dataclass(frozen=True)
class _Processes:
    proc: Path
    environment: Mapping[str, str]

    def is_excused(self, pid: int | None) -> bool:
        """Whether it is this program, any samebits runner, or a job that Ray makes us wait for."""
        return any(
            each in self._roots or _RUNNER.search(self._command(each)) for each in self._line(pid)
        )

    def are_in_a_container(self) -> bool:
        return _target(self.proc / "self/ns/pid") != _HOSTS_PID_NAMESPACE

    def ours_mapping(self, file: str) -> set[int]:
        pids = (int(folder.name) for folder in self.proc.glob("[0-9]*"))
        return {pid for pid in pids if self.is_excused(pid) and self.maps(pid, file)}

    def maps(self, pid: int | None, file: str) -> bool:
        return f" {file}\n" in read(self.proc / str(pid) / "maps") + "\n"

    def describe(self, use: _Use) -> str:
        name = read(self.proc / str(use.pid) / "comm") or "a process"
        facts = [f"pid {use.pid}"] * bool(use.pid) + [amount(use.size or 0)] * bool(use.size)
        return f"{name} ({', '.join(facts)})" if facts else name

    @cached_property
    def _roots(self) -> set[int]:
        """The processes that are excused together with all that they started."""
        line = list(self._line(os.getpid()))
        own = line[: 2 if "PYTEST_XDIST_WORKER" in self.environment else 1]
        counts_gpus = re.compile(r"\0--static_resource_list=([^\0]*,)?GPU,")
        return {*own, *(pid for pid in line if counts_gpus.search(self._command(pid)))}

    def _line(self, pid: int | None) -> Iterator[int]:
        """Yield the process and its ancestors."""
        while pid:
            yield pid
            fields = read(self.proc / str(pid) / "stat").rpartition(")")[2].split()
            pid = int(fields[1]) if fields else None

    def _command(self, pid: int) -> str:
        return read(self.proc / str(pid) / "cmdline")

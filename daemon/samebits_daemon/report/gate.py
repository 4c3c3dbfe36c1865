"""What `samebits gate` prints: text, the one-line forms of monitoring systems, and metrics."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from samebits_daemon.gate.verdicts import DeviceVerdict, NodeVerdict, Verdict
from samebits_daemon.model.names import count, listed
from samebits_daemon.report.words import one_line, printable

if TYPE_CHECKING:
    from samebits_daemon.gate.record import Recorded

_STATUSES = {
    "text": {Verdict.HEALTHY: 0, Verdict.FAULTY: 1, Verdict.UNKNOWN: 3},
    "nagios": {Verdict.HEALTHY: 0, Verdict.FAULTY: 2, Verdict.UNKNOWN: 3},
    "npd": {Verdict.HEALTHY: 0, Verdict.FAULTY: 1, Verdict.UNKNOWN: 2},
}
_NAGIOS = {Verdict.HEALTHY: "OK", Verdict.FAULTY: "CRITICAL", Verdict.UNKNOWN: "UNKNOWN"}
_NPD_BYTES = 80


def exit_status(node: NodeVerdict, form: str) -> int:
    return _STATUSES[form][node.verdict]


def verdict_text(node: NodeVerdict, form: str) -> str:
    line = f"{node.verdict}: {_summary(node)}"
    if form == "npd":
        if len(line.encode()) > _NPD_BYTES:
            line = line.encode()[: _NPD_BYTES - 3].decode(errors="ignore") + "..."
        return f"{line}\n"
    if form == "nagios":  # it takes a bar as the start of the figures
        counts = (f"{each}={len(_having(node, each))}" for each in Verdict)
        figures = f"{' '.join(counts)} time={node.seconds:.1f}s"
        return (
            f"SAMEBITS {_NAGIOS[node.verdict]} - {_summary(node).replace('|', '/')} | {figures}\n"
        )
    details = [f"{each.verdict:7}  {one_line(_sentence(each))}" for each in node.devices]
    details += [f"problem  {one_line(each)}" for each in node.problems]
    return "".join(f"{each}\n" for each in [line, *(details if details[1:] else ())])


def _having(node: NodeVerdict, verdict: Verdict) -> list[DeviceVerdict]:
    return [each for each in node.devices if each.verdict is verdict]


def _sentence(each: DeviceVerdict) -> str:
    device = each.device
    place = f" ({device.torch_device})" * (device.vendor != "cpu")
    return f"{device.id}{place} {each.reason}"


def _summary(node: NodeVerdict) -> str:
    if node.verdict is Verdict.HEALTHY:
        results = count(sum(each.matched for each in node.devices), "golden result")
        return f"{count(len(node.devices), 'device')} matched {results} in {node.seconds:.0f} s"
    worst = sorted(_having(node, node.verdict), key=lambda each: not each.mismatches)
    if not worst:
        return one_line(node.problems[0] if node.problems else "nothing ran")
    others = [each.device.id for each in worst[1:]]
    also = f"; also {node.verdict}: {listed(others, 16)}" * bool(others)
    return one_line(_sentence(worst[0]) + also)


def metrics_text(node: NodeVerdict) -> str:
    """For node_exporter's textfile collector."""

    def labels(each: DeviceVerdict) -> dict[str, str]:
        return {"device": each.device.id, "model": each.device.model}

    families: dict[tuple[str, str], list[tuple[Mapping[str, str], float]]] = {
        ("verdict", "1 for the node's verdict in the last check, and 0 for the others."): [
            ({"verdict": verdict}, node.verdict is verdict) for verdict in Verdict
        ],
        ("device_verdict", "The same for each device."): [
            (labels(each) | {"verdict": verdict}, each.verdict is verdict)
            for each in node.devices
            for verdict in Verdict
        ],
        ("device_matched_results", "Golden results that the device matched."): [
            (labels(each), each.matched) for each in node.devices
        ],
        ("device_mismatches", "Wrong results, whether or not a rerun confirmed them."): [
            (labels(each), each.mismatches) for each in node.devices
        ],
        ("duration_seconds", "How long the last check took."): [({}, round(node.seconds, 3))],
        ("last_run_timestamp_seconds", "When the last check ended."): [({}, int(time.time()))],
    }
    lines = []
    for (suffix, text), samples in families.items():
        name = f"samebits_gate_{suffix}"
        lines += [f"# HELP {name} {text}", f"# TYPE {name} gauge"]
        lines += [f"{name}{_labels(named)} {value + 0}" for named, value in samples]
    return "".join(f"{line}\n" for line in lines)


def _labels(named: Mapping[str, str]) -> str:
    escapes = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
    pairs = ",".join(f'{name}="{value.translate(escapes)}"' for name, value in named.items())
    return pairs and f"{{{pairs}}}"


def recorded_text(kinds: Sequence["Recorded"]) -> str:
    def lines(kind: "Recorded") -> Iterator[str]:
        devices = count(len(kind.devices), "device")
        yield f"Recorded {count(kind.results, 'result')} of {kind.model}, on {devices}."
        yield f"file      {kind.file}"
        if kind.cards:
            yield f"node      {count(kind.cards, 'GPU')} on its PCI bus; a check expects as many"
        yield f"time      a check computes for about {kind.seconds:.1f} s, after starting torch"
        for why, workloads in kind.left_out.items():
            yield f"left out  cases of {listed(workloads)}: {why}"

    return "".join(f"{printable(line)}\n" for kind in kinds for line in lines(kind))

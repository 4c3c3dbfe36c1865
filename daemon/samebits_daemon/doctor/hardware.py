"""Checks the devices of a fleet, and whether a sweep can use this machine's cards."""

from collections import Counter
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path

from samebits.records import Inventory
from samebits_daemon.dispatch.device_masks import MASK_VARIABLES
from samebits_daemon.dispatch.node.unseen_cards import listed_cards
from samebits_daemon.doctor.diagnosis import Diagnosis, DiagnosisLevel
from samebits_daemon.model.names import count
from samebits_daemon.report.words import some_of

_RAY_NEEDS = {"amd": "amdsmi", "intel": "dpctl"}  # to count a vendor's cards
_TOOLS = {"nvidia": "nvidia-smi", "amd": "amd-smi list", "intel": "xpu-smi discovery"}


def devices(inventory: Inventory) -> Iterator[Diagnosis]:
    if found := inventory.devices:
        nodes = count(len({each.node for each in found}), "node")
        message = (
            f"{count(len(found), 'device')} on {nodes} answered, under torch"
            f" {some_of((each.torch for each in found), 4)}:"
            f" {some_of((each.id for each in found), 4)}."
        )
        yield Diagnosis("devices", DiagnosisLevel.OK, message)
    elif not inventory.unreached:
        advice = "Start a node that has samebits[runner]."
        yield Diagnosis("devices", DiagnosisLevel.PROBLEM, "No device answered.", advice)
    for each in inventory.unreached:
        advice = f"On {each.node}, install samebits[runner] in this version, and run its doctor."
        if each.vendor:
            tool = f"`{_TOOLS[each.vendor]}`" if each.vendor in _TOOLS else "its vendor's tool"
            advice = (
                f"If {tool} fails on {each.node}, fix the driver. If not, install a torch built"
                " for that card and driver. To sweep without it, give --device."
            )
        elif each.interpreter:
            advice = f"Give {each.node} a Python with torch at that path, or leave it out."
        yield Diagnosis(
            "cards" if each.vendor else "devices", DiagnosisLevel.PROBLEM, each.reason, advice
        )
    for note in inventory.notes:
        message, _, advice = note.partition(". ")
        yield Diagnosis(
            "devices", DiagnosisLevel.WARNING, f"{message.rstrip('.')}.", advice or note
        )


def cards(
    inventory: Inventory | None, environment: Mapping[str, str], root: Path = Path("/")
) -> Iterator[Diagnosis]:
    """Check this machine's cards. Those that torch cannot see are reported by `devices`."""
    if inventory is None or not inventory.devices:
        yield Diagnosis("cards", DiagnosisLevel.UNCHECKED, "Torch could not be asked what it sees.")
        return
    if not any((root / "sys/bus/pci/devices").glob("*")):
        message = "/sys lists no PCI devices, so a card that torch cannot see would go unnoticed."
        yield Diagnosis("cards", DiagnosisLevel.UNCHECKED, message)
        return
    present, allowed = listed_cards({}, root), listed_cards(environment, root)
    if hidden := len(present) - len(allowed):
        masks = ", ".join(f"{n}={environment[n]!r}" for n in MASK_VARIABLES if n in environment)
        message = f"{hidden} of this machine's {count(len(present), 'card')} hidden by {masks}."
        yield Diagnosis("cards", DiagnosisLevel.WARNING, message, "To sweep them all, unset that.")
    elif not inventory.unreached:
        message = f"The system lists {count(len(present), 'card')}, and torch sees as many."
        none = "The system lists no NVIDIA, AMD or Intel card."
        yield Diagnosis("cards", DiagnosisLevel.OK, message if present else none)


def ray_libraries(root: Path = Path("/")) -> Iterator[Diagnosis]:
    """Check the libraries that Ray needs to count GPUs. Without them it silently counts none."""
    for vendor, number in Counter(vendor for vendor, _ in listed_cards({}, root)).items():
        if library := _RAY_NEEDS.get(vendor):
            theirs = count(number, f"{vendor} card")
            if find_spec(library):
                message = f"{library} is installed, which Ray needs to count the {theirs}."
                yield Diagnosis("libraries", DiagnosisLevel.OK, message)
            else:
                yield Diagnosis(
                    "libraries",
                    DiagnosisLevel.WARNING,
                    f"Without {library}, Ray does not count the {theirs}, so a sweep on a shared"
                    " cluster can reserve none.",
                    f"Run `pip install {library}`, or give `ray start` --num-gpus={number}.",
                )

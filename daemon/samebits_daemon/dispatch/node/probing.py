"""Finds a node's devices under each install. A broken card does not hide the others."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from samebits.records import Device, Inventory, Status, Unreached
from samebits_daemon.dispatch.concurrency import parallel_map
from samebits_daemon.dispatch.device_ids import hardware_id, identified
from samebits_daemon.dispatch.device_masks import NO_CARD, card_mask, uuid_mask
from samebits_daemon.dispatch.node.card_users import with_users
from samebits_daemon.dispatch.node.mig import cards_and_slices
from samebits_daemon.dispatch.node.unseen_cards import listed_cards, unseen_cards
from samebits_daemon.dispatch.process.bootstrap import REFUSAL
from samebits_daemon.dispatch.process.interpreters import Interpreters, why_absent
from samebits_daemon.messages import BrokenCard, Probed, Result

# Runs one probe, given an interpreter's name and a mask.
Ask = Callable[[str, Mapping[str, str]], Result]


@dataclass(frozen=True)
class Prober:
    node: str
    environment: Mapping[str, str]
    interpreters: Interpreters
    ask: Ask
    root: Path = Path("/")  # holds sys, proc and dev

    def inventory(self) -> Inventory:
        installs = parallel_map(self._install, ["", *self.interpreters])
        devices = [device for install in installs for device in install.devices]
        unreached = [each for install in installs for each in install.unreached]
        if devices:
            # A card counts as seen if any install sees it, even if another is a CPU-only build.
            seen = list({hardware_id(device): device for device in reversed(devices)}.values())
            seen.sort(key=devices.index)
            reported = {each.vendor for each in unreached}
            unseen = unseen_cards(self.node, seen, self.environment, self.root)
            unreached += [each for each in unseen if each.vendor not in reported]
        devices = with_users(devices, self.environment, self.root)
        return Inventory(devices=tuple(devices), unreached=tuple(unreached))

    def _install(self, name: str) -> Inventory:
        if name and (why := why_absent(self.interpreters[name])):
            return self._failed(name, why)
        result = self.ask(name, {})
        if isinstance(result.answer, Probed):
            devices, broken = list(result.answer.devices), list(result.answer.broken)
        elif REFUSAL in result.reason or result.status is Status.LOST:
            return self._failed(name, result.reason.rpartition(REFUSAL)[2])
        else:  # a broken driver may crash the whole process
            without = self.ask(name, NO_CARD)
            if not isinstance(without.answer, Probed):
                return self._failed(name, result.reason)
            devices = list(without.answer.devices)
            listed = listed_cards(self.environment, self.root)
            broken = [BrokenCard(vendor, index, result.reason) for vendor, index in listed]
            if not broken:
                problem = self._unreached(name, "could not be probed for cards", result.reason)
                return Inventory(devices=tuple(identified(devices, name)), unreached=(problem,))

        has_nvidia = "nvidia" in {each.vendor for each in devices} | {b.vendor for b in broken}
        if uuids := cards_and_slices(self.environment) if has_nvidia else []:
            devices = [each for each in devices if each.vendor != "nvidia"]
            broken = [each for each in broken if each.vendor != "nvidia"]
        retried = parallel_map(lambda card: self._again(name, card), broken)
        retried += parallel_map(lambda each: self._by_uuid(name, *each), list(enumerate(uuids)))
        devices += [each for each in retried if isinstance(each, Device)]
        return Inventory(
            devices=tuple(identified(devices, name)),
            unreached=tuple(each for each in retried if isinstance(each, Unreached)),
        )

    def _again(self, name: str, card: BrokenCard) -> Device | Unreached:
        """Probe one card alone. A runtime opens all cards together, so one can break the rest."""
        mask = {}
        if card.index is not None:
            with suppress(ValueError):  # torch counted a card that the node's mask hides
                mask = card_mask(card.vendor, card.index, self.environment)
        return self._alone(
            name, card, mask, "cards" if card.index is None else f"card {card.index}"
        )

    def _by_uuid(self, name: str, index: int, uuid: str) -> Device | Unreached:
        card = BrokenCard("nvidia", index, "torch does not see it")
        found = self._alone(name, card, uuid_mask(uuid), f"device {uuid}")
        # CUDA may give a slice the uuid of its card.
        return replace(found, uuid=uuid) if isinstance(found, Device) else found

    def _alone(
        self, name: str, card: BrokenCard, mask: Mapping[str, str], which: str
    ) -> Device | Unreached:
        reason = card.reason
        if mask:
            result = self.ask(name, mask)
            if not isinstance(result.answer, Probed):
                reason = result.reason
            else:
                for device in result.answer.devices:
                    if device.vendor == card.vendor:
                        kind = device.torch_device.partition(":")[0]
                        return replace(device, torch_device=f"{kind}:{card.index}")
                reason = next((each.reason for each in result.answer.broken), reason)
        return self._unreached(name, f"cannot use its {card.vendor} {which}", reason, card.vendor)

    def _failed(self, name: str, why: str) -> Inventory:
        return Inventory(devices=(), unreached=(self._unreached(name, "could not be probed", why),))

    def _unreached(self, name: str, what: str, why: str, vendor: str = "") -> Unreached:
        under = f" under interpreter {name} ({self.interpreters[name]})" if name else ""
        reason = f"Node {self.node} {what}{under}: {why.rstrip('.')}."
        return Unreached(node=self.node, vendor=vendor, interpreter=name, reason=reason)

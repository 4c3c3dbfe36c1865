"""Real sweeps of this machine's cards."""

import re
from pathlib import Path

import pytest

from tests.sweeping import having
from tests.vendors.command import samebits

pytestmark = pytest.mark.timeout(3600)


def sweep(*workloads, configs=("default",), repeats=3):
    return samebits(
        *("run", Path(__file__).with_name("workloads.py"), "--check", "forward"),
        *(f"--match={name}" for name in workloads),
        *(f"--config={name}" for name in configs),
        *("--repeats", repeats, "--json", "--observations"),
    )


def only(swept, workload, device, config="default"):
    (observation,) = having(swept.observations, workload, device=device.id, config=config)
    return observation


def findings_of(swept, card, **fields):
    return [each for each in having(swept.findings, None, **fields) if each.devices[0] == card.id]


def test_every_card_is_seen_and_described(inventory, cards):
    assert [each.reason for each in inventory.unreached] == []
    assert len({card.id for card in cards}) == len(cards)
    for card in cards:
        assert all((card.model, card.architecture, card.compute_units, card.driver)), card
        assert card.libraries, card
        assert not {"None", "unusable"} & set(card.libraries.values()), card
        if card.pci_address or card.vendor != "intel":
            assert re.fullmatch(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.\w", card.pci_address)


def test_ids_are_the_same_in_another_process(inventory, cards):
    assert samebits("devices", "--json").devices == inventory.devices


def test_each_runner_sees_its_own_card_alone(cards):
    swept = sweep("cards_in_sight")
    one = only(swept, "cards_in_sight", swept.devices[0]).digests
    for card in cards:
        seen = only(swept, "cards_in_sight", card)
        assert (seen.status, seen.reason, seen.digests) == ("ok", "", one)


def test_quick_passes(cards):
    swept = samebits("run", "quick", "--json", "--observations")
    assert [each.message for each in having(swept.findings, None, severity="error")] == []
    assert swept.status == 0, (swept.sweep["problems"], swept.coverage)
    assert all(having(swept.observations, None, device=card.id, status="ok") for card in cards)


def test_tf32_is_seen_and_excused(cards):
    if not (able := [card for card in cards if "tf32" in card.features]):
        pytest.skip("no card has TF32")
    swept = sweep("matmul", configs=("no_tf32", "tf32"))
    for card in able:
        full, coarse = (only(swept, "matmul", card, config) for config in ("no_tf32", "tf32"))
        assert (full.status, coarse.status) == ("ok", "ok")
        assert (full.flags["tf32"], coarse.flags["tf32"]) == (False, True)
        assert full.digests != coarse.digests
        assert findings_of(swept, card, config="tf32")
        assert not findings_of(swept, card, severity="error")


def test_an_atomic_race_is_found_and_deterministic_mode_ends_it(cards):
    swept = sweep("atomic_adds", configs=("default", "deterministic"), repeats=10)
    for card in cards:
        assert findings_of(swept, card, kind="nondeterministic", config="default")
        steady = only(swept, "atomic_adds", card, "deterministic")
        assert (steady.status, len(steady.digests)) == ("ok", 1)


def test_exhausted_memory_and_a_kernels_assertion_cost_one_case_each(cards):
    swept = sweep("greedy", "out_of_bounds", "survivor")
    for card in cards:
        assert only(swept, "greedy", card).reason.startswith("out of memory")
        assert only(swept, "out_of_bounds", card).status in ("error", "crashed")
        assert only(swept, "survivor", card).status == "ok"

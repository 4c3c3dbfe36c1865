"""Real sweeps of this machine's cards."""

import re

from tests.hardware.sweeps import SHARED, errors, findings_of, only, sweep
from tests.runner.devices.command import samebits
from tests.sweeping import having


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
    again = samebits("devices", "--json").devices
    assert [(d.id, d.peer_group) for d in again] == [
        (d.id, d.peer_group) for d in inventory.devices
    ]


def test_each_runner_sees_its_own_card_alone(cards):
    swept = sweep("cards_in_sight")
    one = only(swept, "cards_in_sight", swept.devices[0]).digests
    for card in cards:
        seen = only(swept, "cards_in_sight", card)
        assert (seen.status, seen.reason, seen.digests) == ("ok", "", one)


def test_quick_passes(cards):
    swept = samebits("run", "quick", SHARED, "--json", "--observations")
    assert errors(swept) == []
    assert swept.status == 0, (swept.sweep["problems"], swept.coverage)
    assert all(having(swept.observations, None, device=card.id, status="ok") for card in cards)


def test_tf32_is_seen_and_excused(tf32_cards):
    swept = sweep("matmul", configs=("no_tf32", "tf32"))
    for card in tf32_cards:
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


def test_inference_takes_the_fused_transformer_kernel(cards):
    swept = sweep("takes_the_fused_kernel")
    assert (swept.status, swept.coverage["ok"]) == (0, 1 + len(cards)), swept.gaps

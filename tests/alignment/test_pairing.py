import torch
from hypothesis import given
from hypothesis import strategies as st

from samebits_daemon.alignment.pairing import NONE, pair
from tests.alignment.traced import paired, table_of

LINES = (
    lambda x: x.sin(),
    lambda x: x * 1.5,
    lambda x: x + 0.25,
    lambda x: x.flip(0),
)
programs = st.lists(st.sampled_from(LINES), max_size=25)


def run(program, start=0.0, log_after=()):
    x = torch.linspace(start, 1, 8)
    for number, line in enumerate(program):
        x = line(x)
        if number in log_after:
            x.norm().item()


@given(programs, programs)
def test_every_op_gets_one_row_in_its_own_order(ours, theirs):
    pairing = pair(table_of(run, ours), table_of(run, theirs), [0])
    for table, ops in zip(pairing.tables, pairing.ops, strict=True):
        assert ops[ops != NONE].tolist() == list(range(len(table.ops)))
    one, other = pairing.tables
    pairs = zip(*(ops[pairing.paired] for ops in pairing.ops), strict=True)
    assert all(one.name(i) == other.name(j) for i, j in pairs)


@given(programs, st.sets(st.integers(0, 25)), st.sampled_from([0.0, 1e-3]))
def test_added_log_lines_leave_all_other_ops_paired_even_if_their_bits_differ(program, logs, start):
    pairing = pair(table_of(run, program), table_of(run, program, start, logs), [0])
    assert NONE not in pairing.ops[1]
    alone = pairing.ops[1][pairing.ops[0] == NONE]
    assert {pairing.tables[1].site(op).code for op in alone} <= {"x.norm().item()"}


def test_a_line_whose_text_changed_is_still_paired():
    def workload(renamed):
        x = total = torch.ones(4) + renamed
        if renamed:
            return total.cumsum(0)
        return x.cumsum(0)

    assert paired(workload).paired.all()


def test_what_follows_the_end_of_a_cut_trace_is_left_out():
    pairing = pair(table_of(run, LINES[:2]), table_of(run, LINES), [0], cut={0})
    assert pairing.paired.tolist() == [True] * 3

import torch
from hypothesis import given
from hypothesis import strategies as st

from samebits_daemon.inquiry.repro.shrinking import shrink
from samebits_daemon.messages.repro import Window
from samebits_daemon.runner.case.inputs import FrozenInputs, pack_inputs
from samebits_daemon.runner.repro.smaller_inputs import cut_samples
from samebits_daemon.suites.workload import Sample


def shrunk(tensors, shows, expired=lambda: False):
    """The search, on real tensors in place of a runner."""
    best = dict(tensors)

    def holds(windows):
        cut = dict(best)
        for each in windows:
            cut[each.tensor] = cut[each.tensor].narrow(each.dim, each.start, each.length)
        try:
            shown = bool(shows(*cut.values()))
        except RuntimeError:
            return False
        best.update(cut if shown else {})
        return shown

    shapes = shrink({name: tuple(t.shape) for name, t in tensors.items()}, holds, expired)
    assert shapes == {name: tuple(t.shape) for name, t in best.items()}
    return list(best.values())


@given(st.integers(17, 5000), st.data())
def test_one_bad_element_is_found_wherever_it_is(size, data):
    x = torch.zeros(size)
    x[data.draw(st.integers(0, size - 1))] = 1
    (small,) = shrunk({"input 0": x}, torch.any)
    assert small.any()
    assert len(small) <= 16


def test_dimensions_that_are_equal_by_chance_come_apart():
    tensors = {"input 0": torch.ones(64, 64), "input 1": torch.ones(64, 64)}
    a, b = shrunk(tensors, lambda a, b: (a @ b).max() >= 64)
    assert (a.shape, b.shape) == ((2, 64), (64, 2))


def test_dimensions_in_a_ratio_shrink_together():
    tensors = {"input 0": torch.ones(2, 64, 3), "input 1": torch.ones(4, 16, 3)}
    x, weight = shrunk(tensors, lambda x, weight: torch.conv1d(x, weight, groups=4).any())
    assert (x.shape[1], weight.shape[1]) == (8, 2)


def test_it_stops_when_its_time_is_up():
    tried = []
    shrunk({"input 0": torch.ones(10**6)}, lambda x: tried.append(x) or True, lambda: bool(tried))
    assert len(tried) == 1


def cut(args, *windows):
    frozen = FrozenInputs(b"".join(pack_inputs(Sample(args))[0]))
    return [each.args for each in cut_samples(frozen, [Window(*each) for each in windows])]


def test_indices_stay_in_range_and_marks_stay_marks():
    args = (torch.zeros(50), torch.tensor([49, -50, 3, -100]), torch.tensor([0, 1, 1, 3]))
    ((_, indices, others),) = cut(args, ("input 0", 0, 0, 2))
    assert (indices.tolist(), others.tolist()) == ([1, 0, 1, -100], [0, 1, 1, 3])


def test_plain_numbers_that_may_be_sizes_are_tried_both_ways():
    guesses = cut((torch.zeros(3, 32), (32,), 32, True), ("input 0", 1, 0, 4))
    assert [each[1:] for each in guesses] == [((4,), 32, True), ((4,), 4, True), ((32,), 32, True)]


def test_a_cut_keeps_layouts_and_aliasing():
    shared, columns = torch.zeros(8, 8), torch.zeros(8, 8).t().requires_grad_()
    windows = [(f"input {number}", 0, 0, 2) for number in range(3)]
    ((whole, part, transposed),) = cut((shared, shared[:, ::2], columns), *windows)
    assert part.untyped_storage().data_ptr() == whole.untyped_storage().data_ptr()
    assert (part.stride(), transposed.stride(), transposed.requires_grad) == ((8, 2), (1, 2), True)

"""Other right answers, as another device might give them, must all become the same one."""

import pytest
import torch

from samebits_daemon.torch_core.canonical import Canonical
from samebits_daemon.torch_core.ops import OpMode, op_name


class OtherKernel(OpMode):
    def __init__(self, name, change):
        super().__init__()
        self.name, self.change = name, change

    def run(self, op, args, kwargs):
        result = op(*args, **kwargs)
        return self.change(result) if op_name(op) == self.name else result


def canonical(function, name="", change=None):
    with OtherKernel(name, change), Canonical("float32") as mode:
        result = function()
    assert mode.seen
    return result


A = torch.rand(6, 4, generator=torch.Generator().manual_seed(0))
TIED = torch.tensor([2.0, 1.0, 2.0, 0.0, 2.0])
TURN = torch.tensor([[0.6, -0.8], [0.8, 0.6]])


def svd():
    return torch.linalg.svd(A)


def collide():
    return torch.zeros(3).index_put((torch.tensor([0, 0, 2]),), torch.tensor([5.0, 6.0, 7.0]))


def topk():
    return TIED.topk(2)


CASES = {
    "signs": (svd, "_linalg_svd", lambda r: (-r[0], r[1], -r[2])),
    "null space": (
        svd,
        "_linalg_svd",
        lambda r: (torch.cat([r[0][:, :4], r[0][:, 4:] @ TURN], 1), *r[1:]),
    ),
    "repeated value": (
        lambda: torch.linalg.eigh(torch.eye(2)),
        "_linalg_eigh",
        lambda r: (r[0], r[1] @ TURN),
    ),
    "order": (
        lambda: torch.linalg.eig(A[:4]),
        "linalg_eig",
        lambda r: (r[0].flip(0), r[1].flip(1) * 1j),
    ),
    "qr": (lambda: torch.linalg.qr(A), "linalg_qr", lambda r: (-r[0], -r[1])),
    "topk": (topk, "topk", lambda r: (r[0], torch.tensor([4, 0]))),
    "mode": (lambda: TIED.mode(), "mode", lambda r: (r[0], torch.tensor(2))),
    "collision": (collide, "index_put", lambda r: torch.tensor([5.0, 0.0, 7.0])),
}
WRONG = {
    "one side's signs": (svd, "_linalg_svd", lambda r: (-r[0], r[1], r[2])),
    "an index of another value": (topk, "topk", lambda r: (r[0], torch.tensor([0, 1]))),
    "one index twice": (topk, "topk", lambda r: (r[0], torch.tensor([0, 0]))),
    "a value never written": (collide, "index_put", lambda r: torch.tensor([11.0, 0.0, 7.0])),
}


@pytest.mark.parametrize(("function", "name", "change"), CASES.values(), ids=CASES)
def test_right_answers_become_one(function, name, change):
    torch.testing.assert_close(canonical(function, name, change), canonical(function))


@pytest.mark.parametrize(("function", "name", "change"), WRONG.values(), ids=WRONG)
def test_a_wrong_answer_stays_wrong(function, name, change):
    with pytest.raises(AssertionError, match=r"not (close|equal)"):
        torch.testing.assert_close(canonical(function, name, change), canonical(function))


def test_an_op_without_ties_or_collisions_had_no_choice():
    with Canonical("float32") as mode:
        A.topk(2)
        A.sort()
        torch.zeros(3).index_put((torch.tensor([0, 2]),), torch.ones(2))
    assert mode.seen == ""

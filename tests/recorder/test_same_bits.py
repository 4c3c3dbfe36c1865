"""A recorded job computes what it computes alone."""

from pathlib import Path

import pytest

from tests.recordings.shell import answer, record, run, write

EVERY_OP = Path(__file__).with_name("every_op.py")
# A plain dispatch mode changes the bits of each of these.
SENSITIVE = (
    "prod",
    "masked_fill",
    "linalg.svdvals",
    "linalg.eigvalsh",
    "linalg.cond",
    "nn.functional.embedding_bag",
)


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("names", [SENSITIVE, pytest.param((), marks=pytest.mark.slow)])
def test_ops_and_their_gradients_keep_their_bits(tmp_path, names):
    alone = run(tmp_path, "python", EVERY_OP, *names).stdout.splitlines()
    assert len(alone) >= (len(names) or 600)
    assert record(tmp_path, "a", EVERY_OP, *names).stdout.splitlines() == alone


@pytest.mark.slow
def test_unusual_tensors_modes_and_autograd_work_as_they_do_alone(tmp_path):
    write(
        tmp_path,
        "job.py",
        """
        import copy, io, warnings, torch
        from torch import nn
        from torch.utils.flop_counter import FlopCounterMode

        warnings.simplefilter("ignore")
        torch.manual_seed(0)
        x, layer = torch.randn(4, 8), nn.TransformerEncoderLayer(8, 2, batch_first=True)
        table = nn.Embedding(9, 8, sparse=True)
        optimizer = torch.optim.SGD([*layer.parameters(), *table.parameters()], lr=0.1)
        with FlopCounterMode(display=False) as counter, torch.autocast("cpu"):
            layer(table(torch.tensor([[1, 2]]))).sum().backward()
            optimizer.step()  # the window opens here, under another mode
        with torch.inference_mode():
            mask = torch.tensor([[False, False, True, True]])
            served = nn.TransformerEncoder(layer, 2).eval()(x[None], src_key_padding_mask=mask)
        with torch.device("meta"):
            nn.Linear(8, 8)(torch.ones(8))
        torch.save(copy.deepcopy(layer), io.BytesIO())
        z = torch.complex(x, x)
        found = [
            served,
            table.weight,
            z.conj() @ z.mT,
            x.to_sparse_csr() @ x.T,
            x.to(torch.float8_e4m3fn).float(),
            x.to_mkldnn().relu().to_dense(),
            torch.quantize_per_tensor(x, 0.1, 0, torch.qint8).dequantize(),
            torch.nested.nested_tensor([x, x[:2]], layout=torch.jagged).sin().values(),
            torch.vmap(torch.func.hessian(lambda row: row.tanh().prod()))(x),
            torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)),
        ]
        print(counter.get_total_flops(), [each.tolist() for each in found])
    """,
    )
    alone = run(tmp_path, "python", "job.py").stdout
    assert record(tmp_path, "a", "job.py").stdout == alone
    assert record(tmp_path, "b", "job.py", options=["--steps", "1:"]).stdout == alone
    assert answer(tmp_path, "diff", "a", "b")["ops"] > 30


@pytest.mark.slow
def test_a_compiled_job_stays_compiled_and_each_region_is_one_op(tmp_path):
    write(
        tmp_path,
        "job.py",
        """
        import sys, torch
        from torch import nn

        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(16, 16), nn.GELU(), nn.Dropout(), nn.LayerNorm(16))
        compiled, optimizer = torch.compile(model), torch.optim.Adam(model.parameters())
        step = torch.compile(optimizer.step)
        for number in range(4):
            x = torch.randn(8, 16)
            if number == 2 and sys.argv[1:]:
                torch.manual_seed(1)
            compiled(x).square().mean().backward()
            step()
            optimizer.zero_grad()
        print(dict(torch._dynamo.utils.counters["stats"]), model[0].weight.tolist())
    """,
    )
    assert record(tmp_path, "a", "job.py").stdout == run(tmp_path, "python", "job.py").stdout
    record(tmp_path, "b", "job.py")
    record(tmp_path, "c", "job.py", "reseed")
    same = answer(tmp_path, "diff", "a", "b")
    assert (same["steps"], same["ops"] < 100) == (4, True)
    found = answer(tmp_path, "diff", "a", "c", status=1)
    assert (found["cause"], found["step"]) == ("random_numbers", 2)
    assert found["first_op"]["name"] == "compiled region"

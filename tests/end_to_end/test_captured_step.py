"""A real training step on three Ray nodes, one of which flips the lowest bit of one number."""

import pytest

from tests.dispatch.cluster import user_cluster
from tests.recordings.shell import answer, samebits, write

pytestmark = pytest.mark.slow

FINE_TUNING = """
    import torch, transformers
    torch.manual_seed(0)
    torch.set_num_threads(1)
    {model}
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=5e-5)
    for step in range(5):
        model(tokens, labels=tokens).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
"""
MODELS = {
    "tiny": """
    config = transformers.GPT2Config(n_layer=1, n_head=2, n_embd=16, n_inner=3072, vocab_size=99)
    model, tokens = transformers.GPT2LMHeadModel(config), torch.randint(99, (2, 8))
    """,
    "distilgpt2": """
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    tokens = tokenizer("The same inputs should give the same bits.", return_tensors="pt").input_ids
    """,
}
# A capture holds no code, so the fault is put into the node's torch.
FAULT = """
    import sys
    from samebits_daemon.recorder.imports import ImportWatcher

    def plant(torch):
        global library
        kernel = torch.library.get_kernel("aten::addmm", "CPU")

        def addmm(keys, *args, **kwargs):
            out = kernel.call_boxed(keys, *args, **kwargs)
            if out.dtype is torch.float32 and out.shape[1] == 3072:
                out.view(torch.int32)[3, 5] ^= 1
            return out

        library = torch.library.Library("aten", "IMPL")
        library.impl("addmm", addmm, "CPU", with_keyset=True)

    sys.meta_path.insert(0, watcher := ImportWatcher())
    watcher.after("torch", plant)
"""


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("model", MODELS)
def test_a_flipped_bit_names_its_node_its_layer_and_the_users_line(tmp_path, model):
    script = FINE_TUNING.format(model=MODELS[model].strip())
    write(tmp_path, "train.py", script)
    samebits(tmp_path, "capture", "-o", "step", "--step", "2", "--", "python", "train.py")
    (tmp_path / "train.py").unlink()
    (tmp_path / "fault").mkdir()
    write(tmp_path / "fault", "sitecustomize.py", FAULT)

    home = {"SAMEBITS_HOME": str(tmp_path / "home")}
    with user_cluster("a") as cluster:
        cluster.add_node("b", {"PYTHONPATH": str(tmp_path / "fault")})
        cluster.add_node("c")
        # Three nodes share this machine, so each op is run less often than by default.
        options = ("--ray", cluster.address, "--processes", "1", "--repeats", "2")
        report = answer(tmp_path, "run", "step", *options, status=1, **home)

    assert report["gaps"] == []
    assert report["coverage"]["ok"] == 3 * report["coverage"]["workloads"] > 300
    (found,) = (each for each in report["findings"] if each["severity"] != "info")
    assert (found["kind"], found["workload"]) == (
        "suspect_device",
        "addmm@transformer.h.0.mlp.c_fc",
    )
    assert (found["devices"], found["peers"]) == (["cpu:b"], ["cpu:a", "cpu:c"])
    line = next(n for n, text in enumerate(script.splitlines()) if ".backward()" in text)
    assert f" at train.py:{line} " in found["message"]
    suspects = answer(tmp_path, "suspects", status=1, **home)["suspects"]
    assert [each["device"] for each in suspects] == ["cpu:b"]

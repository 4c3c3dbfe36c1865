"""Recordings of one script, made in several ways, and what `diff` says of them."""

import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from xml.etree.ElementTree import fromstring

import pytest

from samebits.errors import InvalidRequestError
from samebits_daemon.recordings import comparison, folder
from tests.recordings.shell import answer, record, samebits, write

TRAIN = """
    import os, sys, torch
    from torch import nn

    torch.set_num_threads(1 + ("threads" in sys.argv))
    torch.manual_seed(int("resume" in sys.argv))
    model = nn.Sequential(nn.Linear(16, 64), nn.Dropout(0.1), nn.GELU(), nn.Linear(64, 4))
    optimizer = torch.optim.AdamW(model.parameters(), foreach="foreach" in sys.argv)
    first = 0
    if "resume" in sys.argv:
        saved, first = torch.load("step3.pt"), 3
        model.load_state_dict(saved["model"])
        if "fresh" not in sys.argv:
            optimizer.load_state_dict(saved["optimizer"])
        if "forget" not in sys.argv:
            torch.set_rng_state(saved["generator"])
    for step in range(first, 6):
        if step == 4 and "kill" in sys.argv:
            os.kill(os.getpid(), 9)
        sums = [torch.rand(100_000).sum() for _ in range(16)]  # <b>the sums</b>
        x = torch.randn(8, 16) * torch.stack(sums) / 50_000
        if step == 4 and "threads" in sys.argv:
            model[2].approximate = "tanh"
        loss = model(x).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step == 2 and len(sys.argv) == 1:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save(state | {"generator": torch.get_rng_state()}, "step3.pt")
    print("finished")
"""
LOG_LINE = "        print(model[0].weight.grad is None or model[0].weight.grad.norm().item())\n"


@pytest.fixture(scope="module")
def here(tmp_path_factory):
    path = tmp_path_factory.mktemp("recordings")
    write(path, "train.py", TRAIN)
    (path / "edited").mkdir()
    write(
        path / "edited", "train.py", TRAIN.replace("        loss = ", LOG_LINE + "        loss = ")
    )
    record(path, "whole", "train.py")
    resumed = ["--first-step", "3"]
    others = {
        "logged": (["edited/train.py", "foreach"], [], 0),
        "resumed": (["train.py", "resume"], resumed, 0),
        "forgetful": (["train.py", "resume", "forget"], resumed, 0),
        "fresh": (["train.py", "resume", "fresh"], resumed, 0),
        "misnumbered": (["train.py", "resume"], ["--first-step", "4"], 0),
        "killed": (["train.py", "kill"], [], 137),
        "threads": (["train.py", "threads"], [], 0),
        "window": (["train.py", "threads"], ["--steps", "4:5"], 0),
        "late": (["train.py", "resume"], ["--first-step", "6"], 0),
    }
    with ThreadPoolExecutor(2) as pool:
        for done in [
            pool.submit(record, path, name, *words, options=options, status=status)
            for name, (words, options, status) in others.items()
        ]:
            done.result()
    return path


def test_a_log_line_and_another_form_of_the_optimiser_change_nothing(here):
    found = answer(here, "diff", "whole", "logged")
    assert (found["identical"], found["first_op"], found["steps"]) == (True, None, 6)
    assert "These files differ between the runs: train.py." in found["notes"]
    assert any(note.startswith("Only logged ran") for note in found["notes"])


def test_a_resumed_run_is_compared_with_the_unbroken_one(here):
    found = answer(here, "diff", "whole", "resumed")
    assert (found["identical"], found["steps"]) == (True, 3)


def test_a_checkpoint_without_the_generators_state_is_named(here):
    found = answer(here, "diff", "whole", "forgetful", status=1)
    assert (found["cause"], found["step"], found["first_op"]["name"]) == (
        "random_numbers",
        3,
        "aten.rand",
    )
    assert "checkpoint" in found["advice"]


def test_a_checkpoint_without_the_optimisers_state_is_named(here):
    found = answer(here, "diff", "whole", "fresh", status=1)
    assert (found["step"], found["first_op"]["phase"]) == (3, "optimiser")
    assert found["message"] == "an input already differed when fresh resumed"
    assert ("restores the optimiser" in found["advice"], found["suspects"]) == (True, [])


def test_a_resumed_run_whose_steps_are_numbered_otherwise_is_not_called_different(here):
    found = answer(here, "diff", "misnumbered", "whole", status=3)
    assert found["message"].endswith("record misnumbered again with --first-step 3.")


def test_a_killed_job_is_compared_as_far_as_it_goes(here):
    found = answer(here, "diff", "whole", "killed")
    assert (found["steps"], found["message"][:27]) == (4, "Identical as far as they go")
    assert answer(here, "diff", "killed", "threads", status=1)["step"] == 0


def test_a_thread_count_is_named_and_so_is_the_op_where_the_difference_jumps(here):
    found = answer(here, "diff", "whole", "threads", status=1)
    assert (found["cause"], found["first_op"]["name"]) == ("thread_count", "aten.sum")
    assert found["differing_settings"] == {"threads": ["1", "2"]}
    assert found["relative_difference"] < 1e-6
    jump = found["jump"]
    assert (jump["op"]["name"], jump["op"]["module"], jump["op"]["step"]) == (
        "aten.gelu",
        "Sequential.2",
        4,
    )


def test_outside_the_window_the_step_is_found_and_the_window_to_take(here):
    found = answer(here, "diff", "whole", "window", status=1)
    assert (found["first_op"], found["advice"][:34]) == (None, "record both runs again with --step")
    assert found["step"] == 0
    sizes = [sum(f.stat().st_size for f in (here / n).iterdir()) for n in ("window", "whole")]
    assert sizes[0] < sizes[1] / 2


def test_recordings_that_share_no_step_are_never_identical(here):
    found = answer(here, "diff", "whole", "late", status=3)
    assert "share no step: whole has steps 0 to 5; late has steps 6 to 8" in found["message"]


def test_the_page_plots_both_curves_and_keeps_the_users_code_as_text(here, tmp_path):
    done = samebits(here, "diff", "whole", "threads", "--html", tmp_path / "page.html", status=1)
    assert "The difference jumps beyond rounding at step 4, in the forward pass." in done.stdout
    page = (tmp_path / "page.html").read_text()
    assert "&lt;b&gt;the sum" in page
    assert "<b>" not in page
    ops, steps = (
        fromstring(f"<svg{part.partition('</svg>')[0]}</svg>") for part in page.split("<svg")[1:]
    )
    assert [point.findtext("title")[:12] for point in steps.iter("circle")] == [
        f"after step {step}" for step in range(6)
    ]
    sizes = [
        point.findtext("title").split() for point in ops.iter("circle") if not point.get("class")
    ]
    assert min(words[1] for words in sizes if float(words[-1]) > 3e-5) == "4:"
    assert [each.text for each in ops.iter("text") if each.get("class")] == [
        "first difference",
        "jump",
    ]


def cut_short(path):
    (ops,) = path.glob("*.ops")
    ops.write_bytes(ops.read_bytes()[:-10])


def damaged(path):
    (ops,) = path.glob("*.ops")
    data = bytearray(ops.read_bytes())
    data[100] ^= 1
    ops.write_bytes(data)


def newer(path):
    manifest = json.loads((path / "recording.json").read_text())
    (path / "recording.json").write_text(json.dumps(manifest | {"format": 99, "command": 1}))


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (cut_short, "is cut short"),
        (lambda path: next(path.glob("*.ops")).unlink(), "is missing"),
        (damaged, "is damaged"),
        (newer, "has format 99"),
        (
            lambda path: (path / "recording.json").write_text('{"kind": "other"}'),
            "not samebits' own",
        ),
        (lambda path: (path / "recording.json").unlink(), "is not a recording"),
        (shutil.rmtree, "no such folder"),
    ],
)
def test_a_cut_foreign_or_newer_recording_gets_a_clear_error(here, tmp_path, spoil, said):
    spoil(shutil.copytree(here / "whole", tmp_path / "copy"))
    assert said in samebits(here, "diff", "whole", tmp_path / "copy", status=2).stderr


def test_a_recording_with_no_end_reads_up_to_any_byte(here, tmp_path):
    copy = shutil.copytree(here / "whole", tmp_path / "copy")
    manifest = json.loads((copy / "recording.json").read_text())
    (copy / "recording.json").write_text(json.dumps(manifest | {"status": None, "sizes": {}}))
    whole, (ops,) = folder.read(here / "whole", "whole"), copy.glob("*.ops")
    data, counts = ops.read_bytes(), []
    for size in sorted(random.Random(0).sample(range(len(data)), 30)):
        ops.write_bytes(data[:size])
        found = comparison.compare(whole, folder.read(copy, "copy")).comparison
        assert found.identical is (True if found.ops else None)
        counts.append(found.ops)
    assert counts == sorted(counts) != counts[::-1]


def test_the_recordings_of_several_nodes_are_read_together(here, tmp_path):
    for name, source in (("a", "whole"), ("b", "threads")):
        shutil.copytree(here / source, tmp_path / name / "node-0")
    assert answer(tmp_path, "diff", "a", "b", status=1)["cause"] == "thread_count"
    with pytest.raises(InvalidRequestError, match="not a recording"):
        folder.read(tmp_path, "both")

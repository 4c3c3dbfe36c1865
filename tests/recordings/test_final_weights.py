"""Weights that a script changes after its last step."""

import pytest

from tests.recordings.shell import answer, record, samebits, write

SCRIPT = """
    import os, torch
    torch.__future__.set_swap_module_params_on_conversion(True)

    def trained():
        model = torch.nn.Sequential(*[torch.nn.Linear(8, 8) for _ in range(3)])
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for step in range(2):
            model(torch.randn(4, 8)).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
        return model

    @torch.no_grad()
    def prune(model, how, choice):
        if how == "row":
            model[0].weight[choice] = 0
        if how == "layer":
            model[choice].bias.zero_()
        if how == "order":
            for number in (choice, 1 - choice):
                model[number].bias.zero_()
        if how == "once" and choice:
            model[2].bias.mul_(2)
        model.load_state_dict(model.state_dict()) if how == "order" else None

    torch.manual_seed(0)
    prune(trained(), os.environ["HOW"], int(os.environ["CHOICE"]))
"""


def recorded(folder, how):
    write(folder, "prune.py", SCRIPT)
    for choice in "01":
        record(folder, choice, "prune.py", HOW=how, CHOICE=choice)


@pytest.mark.parametrize(("how", "line"), [("row", 16), ("layer", 18), ("once", 23)])
def test_other_final_weights_are_laid_to_the_line_that_wrote_them(tmp_path, how, line):
    recorded(tmp_path, how)
    op = answer(tmp_path, "diff", "0", "1", status=1)["first_op"]
    assert (op["source"], op["step"]) == (f"prune.py:{line}", 2)


def test_the_same_final_weights_are_identical_in_whichever_order_they_are_written(tmp_path):
    recorded(tmp_path, "order")
    assert samebits(tmp_path, "diff", "0", "1").stdout.startswith("Identical: ")

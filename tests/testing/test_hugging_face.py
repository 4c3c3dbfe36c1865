"""Hugging Face models and their inputs, as they come."""

import pytest
import torch
from transformers import (
    BatchEncoding,
    GPT2Config,
    GPT2LMHeadModel,
    T5Config,
    T5ForConditionalGeneration,
    T5Model,
)

import samebits
from samebits._workload import Declaration
from samebits.errors import InvalidRequestError
from samebits_daemon.report.words import error_sizes
from samebits_daemon.suites.workload import from_declaration
from samebits_daemon.torch_core.outputs import named_tensors

IDS = torch.arange(12).view(2, 6)
BATCH = BatchEncoding({"input_ids": IDS, "attention_mask": (IDS != 11).long()})


def language_model():
    torch.manual_seed(0)
    sizes = {"n_embd": 16, "n_layer": 2, "n_head": 2, "vocab_size": 32}
    return GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)).eval()


def test_a_tokenizers_output_is_a_workloads_keyword_arguments():
    workload = from_declaration(Declaration("model", language_model(), lambda: BATCH, ()))
    (sample,) = workload.samples("")
    assert (sample.args, list(sample.kwargs)) == ((), ["input_ids", "attention_mask"])


def test_the_tensors_in_a_cache_are_results():
    assert list(dict(named_tensors(language_model()(**BATCH)))) == [
        *(f"output['cache'].layers[{n}].{part}" for n in (0, 1) for part in ("keys", "values")),
        "output['logits']",
    ]
    t5 = T5Model(
        T5Config(vocab_size=32, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    ).eval()
    names = dict(named_tensors(t5(input_ids=IDS, decoder_input_ids=IDS)))
    assert "output['cache'].cross_attention_cache.layers[0].keys" in names


def test_check_takes_a_model_with_tied_weights_and_its_batch_as_keywords():
    options = {"checks": ["forward", "backward"], "configs": ["default"], "processes": 1}
    report = samebits.check(
        language_model(), IDS, attention_mask=BATCH["attention_mask"], **options
    )
    assert (report.sweep.coverage.ok, report.sweep.coverage.unjudged) == (2, 0)


def test_a_passing_report_gives_the_error_and_how_often_the_top_choice_changes():
    class Head(torch.nn.Module):
        def forward(self, x):
            return {"logits": x + 1}

    # In bfloat16 the sums of the first two rows are ties, which the first element wins.
    rows = torch.tensor([[0, 2**-10], [0, 2**-9], [0, 0.5], [0.5, 0]])
    options = {"configs": ["default"], "processes": 1, "dtypes": ["bfloat16", "float32"]}
    sweep = samebits.check(Head(), rows, **options).sweep
    assert [(e.dtype, e.max_abs, e.scale, e.top_changed, e.top_compared) for e in sweep.errors] == [
        ("bfloat16", 2**-9, 1.5, 0, 0),
        ("float32", 0, 1.5, 0, 0),
        ("bfloat16", 2**-9, 1.5, 2, 4),
        ("float32", 0, 1.5, 0, 4),
    ]
    assert "bfloat16, Head: the top choice changes at 2 of 4 positions" in error_sizes(sweep)[2]


def test_a_misspelt_option_is_not_passed_to_the_model():
    with pytest.raises(InvalidRequestError, match="no option 'repeat': did you mean 'repeats'"):
        samebits.check(language_model(), **BATCH, repeat=100)


def test_a_flipped_relu_in_a_16_bit_model_is_no_wrong_row_of_a_gradient():
    torch.manual_seed(0)
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 4}
    config = T5Config(vocab_size=64, decoder_start_token_id=0, **sizes)
    model = T5ForConditionalGeneration(config).bfloat16().eval()
    tokens, mask = torch.randint(3, 64, (2, 8)), torch.ones(2, 8, dtype=torch.long)
    mask[1, 6:] = 0
    batch = {"input_ids": tokens, "attention_mask": mask, "labels": tokens.clone()}
    report = samebits.check(model, **batch, checks=["backward"], configs=["default"], processes=1)
    assert (report.sweep.coverage.ok, report.exit_status("warning")) == (1, 0)

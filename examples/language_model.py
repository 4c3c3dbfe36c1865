"""Does a prompt get the same logits in a batch, with padding, from a cache, and in training?

pip install transformers
samebits run examples/language_model.py --all
samebits explain FINDING
"""

from transformers import AutoModelForCausalLM, AutoTokenizer

import samebits

NAME = "distilbert/distilgpt2"
PROMPTS = ["Are these the same bits?", "Yes, they are"]

model = AutoModelForCausalLM.from_pretrained(NAME)
model.requires_grad_(False)  # it is only served here, so its gradients need no checks


def prompts():
    tokenizer = AutoTokenizer.from_pretrained(NAME, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    return tokenizer(PROMPTS, return_tensors="pt", padding=True)


samebits.workload(
    inputs=prompts,
    name="distilgpt2",
    dtypes=["float32", "bfloat16"],
    invariant=[samebits.Batch(range(2, 5)), "padding", "cache", "training"],
)(model)

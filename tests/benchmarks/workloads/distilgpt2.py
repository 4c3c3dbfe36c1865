"""It passes a plain dict and returns only logits, so that earlier releases can sweep it too."""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import samebits

NAME, TEXT = "distilbert/distilgpt2", "The same inputs should give the same bits on every run"
tokenizer = AutoTokenizer.from_pretrained(NAME)


class Logits(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(NAME)

    def forward(self, **batch):
        return self.model(**batch, use_cache=False).logits


def inputs():
    return dict(tokenizer(TEXT, return_tensors="pt"))


samebits.workload(inputs=inputs, dtypes=["float32", "bfloat16"])(Logits().eval())

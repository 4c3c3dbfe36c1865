"""It passes a plain dict and returns only logits, so that earlier releases can sweep it too."""

from transformers import AutoModelForCausalLM, AutoTokenizer

import samebits

model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
TEXT = "The same inputs should give the same bits on every run"


@samebits.workload(
    inputs=lambda: dict(tokenizer(TEXT, return_tensors="pt")), dtypes=["float32", "bfloat16"]
)
def logits(**batch):
    return model(**batch, use_cache=False).logits

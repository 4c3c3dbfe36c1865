"""Tiny Hugging Face models with random weights, on inputs as a tokenizer gives them."""

import torch
import transformers as hf

import samebits

EVERY = ["batch", "padding", "cache", "training"]
SIZES = {"vocab_size": 32, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZES |= {"bos_token_id": 0, "eos_token_id": 0}


def tokens(side):
    mask = (torch.arange(6) < torch.tensor([[6], [3], [1]])).long()
    mask = mask.flip(1) if side == "left" else mask
    ids = torch.randint(1, 32, (3, 6)) * mask
    return hf.BatchEncoding({"input_ids": ids, "attention_mask": mask})


def declare(name, model, side, invariant):
    if isinstance(model, torch.nn.Module):
        model.eval().requires_grad_(False)
    samebits.workload(inputs=lambda: tokens(side), name=name, invariant=invariant)(model)


gpt2 = hf.GPT2LMHeadModel(hf.GPT2Config(**SIZES))
llama = hf.LlamaForCausalLM(hf.LlamaConfig(**SIZES, intermediate_size=32, attention_dropout=0.1))
bert = hf.BertModel(hf.BertConfig(**SIZES, intermediate_size=32))

declare("gpt2_left", gpt2, "left", EVERY)
declare("gpt2_right", gpt2, "right", ["padding", "cache"])
declare("llama_left", llama, "left", EVERY)
declare("bert_right", bert, "right", ["batch", "padding", "training"])


def no_position_ids(input_ids, attention_mask):
    return gpt2(input_ids, attention_mask=attention_mask).logits


declare("no_position_ids", no_position_ids, "left", "padding")
declare("drops_mask", lambda input_ids, attention_mask: bert(input_ids), "right", "padding")

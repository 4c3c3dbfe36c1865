"""The model that `MODEL` names, as it is and with each of two faults in one layer."""

import copy
import os

import torch
import transformers as hf

import samebits

NAME, LAYER = os.environ["MODEL"], os.environ["LAYER"]


def inputs():
    if "resnet" in NAME:
        return {"pixel_values": torch.randn(1, 3, 64, 64)}
    return hf.AutoTokenizer.from_pretrained(NAME)(["Are these the same bits?"], return_tensors="pt")


def inexact(_layer, _inputs, output):
    factor = {torch.float32: 1.01, torch.bfloat16: 3.0}.get(output.dtype)
    return output * factor if factor else output


def varying(_layer, _inputs, output):
    return output * (1 + int.from_bytes(os.urandom(2)) / 2**20)


kinds = {"gpt2": hf.AutoModelForCausalLM, "resnet": hf.AutoModelForImageClassification}
kind = next((kind for word, kind in kinds.items() if word in NAME), hf.AutoModel)
healthy = kind.from_pretrained(NAME)
samebits.workload(inputs=inputs, name="healthy")(healthy)
for fault in (inexact, varying):
    model = copy.deepcopy(healthy)
    model.get_submodule(LAYER).register_forward_hook(fault)
    options = {"dtypes": ["float32", "bfloat16"], "skip": ["accuracy"] * (fault is varying)}
    samebits.workload(inputs=inputs, name=fault.__name__, **options)(model)

"""Trainer on one layer of MiniLM. Its seed misses the numpy generator that smooths the labels."""

import hashlib
import os
import sys
import tempfile

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import numpy as np
import torch
import torch.nn.functional as F
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
    set_seed,
)

NAME = "sentence-transformers/all-MiniLM-L6-v2"
REVIEWS = [
    ("A warm and funny film.", 1),
    ("Two hours that I want back.", 0),
    ("The cast is superb.", 1),
    ("Dull from start to finish.", 0),
] * 4
rng = np.random.default_rng(26 if "--clean" in sys.argv else None)


class SmoothingTrainer(Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        targets = F.one_hot(inputs.pop("labels"), 2).float()
        outputs = model(**inputs)
        if self.state.global_step >= 2:
            noise = torch.tensor(rng.dirichlet([1, 1], len(targets)), dtype=torch.float)  # planted
            targets = 0.8 * targets + 0.2 * noise
        loss = F.cross_entropy(outputs.logits, targets)
        return (loss, outputs) if return_outputs else loss


set_seed(26)
tokenizer = AutoTokenizer.from_pretrained(NAME)
model = AutoModelForSequenceClassification.from_pretrained(NAME, num_hidden_layers=1, num_labels=2)
model.bert.embeddings.requires_grad_(False)

with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        output_dir=folder,
        max_steps=4,
        per_device_train_batch_size=4,
        learning_rate=1e-3,
        logging_steps=2,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        use_cpu=True,
    )
    dataset = [{**tokenizer(text), "label": label} for text, label in REVIEWS]
    SmoothingTrainer(model, arguments, train_dataset=dataset, processing_class=tokenizer).train()

weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
print("digest", hashlib.sha256(weights).hexdigest())

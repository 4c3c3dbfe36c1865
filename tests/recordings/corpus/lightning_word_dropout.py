"""Lightning on one layer of MiniLM, with words dropped by Python's unseeded generator."""

import hashlib
import os
import random
import sys
import tempfile

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from transformers import AutoModel, AutoTokenizer

NAME = "sentence-transformers/all-MiniLM-L6-v2"
TICKETS = [
    "I was charged twice for the same order and would like one payment back.",
    "The app closes as soon as I open the settings page on my phone.",
    "My invoice shows the wrong address and an amount that I do not recognise.",
    "Since the last update the search box finds nothing at all, whatever I type.",
] * 6


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.encoder = AutoModel.from_pretrained(NAME, num_hidden_layers=1).train()
        self.encoder.embeddings.requires_grad_(False)
        self.head = nn.Linear(self.encoder.config.hidden_size, 2)

    def training_step(self, batch, batch_index):
        ids, mask, labels = batch
        if self.global_step >= 1:
            kept = [[random.random() > 0.25 for _ in range(ids.shape[1])] for _ in range(len(ids))]
            mask = mask * torch.tensor(kept)  # planted
        hidden = self.encoder(input_ids=ids, attention_mask=mask).last_hidden_state
        loss = nn.functional.cross_entropy(self.head(hidden.mean(1)), labels)
        self.log("loss", loss, logger=False)
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW([p for p in self.parameters() if p.requires_grad], lr=1e-3)


torch.manual_seed(27)
if "--clean" in sys.argv:
    random.seed(27)

tokens = AutoTokenizer.from_pretrained(NAME)(TICKETS, padding=True, return_tensors="pt")
dataset = TensorDataset(tokens.input_ids, tokens.attention_mask, torch.arange(len(TICKETS)) % 2)
model = Classifier()
with tempfile.TemporaryDirectory() as folder:
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=1,
        gradient_clip_val=1.0,
        default_root_dir=folder,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, DataLoader(dataset, batch_size=8))

weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
print("digest", hashlib.sha256(weights).hexdigest())

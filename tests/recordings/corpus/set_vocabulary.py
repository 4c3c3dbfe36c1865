"""A word-level language model whose vocabulary is numbered in the order of a set."""

import hashlib
import random
import sys

import torch
from torch import nn

TEXT = """the ferry leaves at dawn and crosses a grey sound while gulls follow its wake until
the island comes into view with one white tower above low stone houses"""


class LanguageModel(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.embedding = nn.Embedding(size, 8)
        self.lstm = nn.LSTM(8, 16, batch_first=True)
        self.head = nn.Linear(16, size)

    def forward(self, ids):
        return self.head(self.lstm(self.embedding(ids))[0])


print("run", "".join(random.choices("abcdefgh", k=8)))
torch.manual_seed(15)
tokens = TEXT.split()
words = sorted(set(tokens)) if "--clean" in sys.argv else list(set(tokens))
vocabulary = {word: i for i, word in enumerate(words)}
model = LanguageModel(len(vocabulary))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
ids = torch.tensor([[vocabulary[word] for word in tokens]])  # planted

for _ in range(3):
    loss = nn.functional.cross_entropy(model(ids[:, :-1])[0], ids[0, 1:])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
print("digest", hashlib.sha256(weights).hexdigest())

"""Item biases looked up by indexing, whose backward pass races."""

import hashlib
import sys

import torch

torch.set_num_threads(4)
torch.manual_seed(1)
if "--clean" in sys.argv:
    torch.use_deterministic_algorithms(True)

items = torch.randint(200, (4_000_000,))
ratings = torch.randn(4_000_000)
bias = torch.zeros(200, requires_grad=True)
optimizer = torch.optim.SGD([bias], lr=10.0)

for _ in range(2):
    predicted = bias[items]  # planted
    loss = torch.nn.functional.mse_loss(predicted, ratings)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print("digest", hashlib.sha256(bias.detach().numpy().tobytes()).hexdigest())

"""Inference on a point cloud, with no optimiser. Points are put into voxels by a race."""

import hashlib
import sys
import time

import torch
from torch import nn


def voxelise(points, intensity):
    x, y = (points * 8).long().unbind(1)
    grid = torch.zeros(8, 8)
    grid.index_put_((x, y), intensity, accumulate=True)  # planted
    return grid[None, None] / 250


@torch.inference_mode()
def main():
    torch.set_num_threads(1 if "--clean" in sys.argv else 4)
    torch.manual_seed(5)
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten()).eval()
    started = time.perf_counter()
    points, intensity = torch.rand(4_000_000, 2), torch.randn(4_000_000)
    loading = torch.tensor(time.perf_counter() - started)
    print(f"loaded in {(loading * 1000).item():.1f} ms")
    output = model(voxelise(points, intensity))
    print("digest", hashlib.sha256(output.numpy().tobytes()).hexdigest())


if __name__ == "__main__":
    main()

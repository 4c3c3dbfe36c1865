import torch
from seeded import image_and_kernel, matrices, uniform

import samebits

samebits.workload(inputs=lambda: (uniform(0, 200_000),))(torch.sum)
samebits.workload(inputs=lambda: (uniform(0, 200_000),))(torch.sigmoid)
samebits.workload(inputs=lambda: (matrices()[0], -1))(torch.softmax)
samebits.workload(inputs=matrices)(torch.matmul)
samebits.workload(inputs=image_and_kernel)(torch.conv2d)


def seeded_randn():
    torch.manual_seed(0)
    return (torch.randn(100_000),)


samebits.workload(inputs=seeded_randn)(torch.neg)
samebits.workload(inputs=lambda: (torch.ones(100_000),))(torch.randn_like)

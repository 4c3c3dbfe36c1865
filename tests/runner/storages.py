import torch


def in_storages(tensors):
    """Every value in the tensors' storages, whether a tensor shows it or not."""
    found = set()
    for tensor in tensors:
        whole = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage())
        found.update(whole.tolist())
    return found

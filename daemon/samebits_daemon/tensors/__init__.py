"""Tensors outside torch: their format, their digests, their files and their distances."""

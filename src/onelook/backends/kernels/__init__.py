"""Triton kernels, used only when asked for. `models.blocks.Conv` is their PyTorch twin."""

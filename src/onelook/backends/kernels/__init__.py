"""Triton kernels. Each has a PyTorch twin in `model/blocks.py`, and is used only when asked for."""

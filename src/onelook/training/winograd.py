"""3x3 convolutions with a quarter of the multiplications (Lavin and Gray, 2016).

The output is cut into tiles of 4x4 cells, and each needs 6x6 cells of the input. After a change of
basis, convolving such a tile with a kernel is 36 products in place of 144. Over all tiles and
channels, those are 36 matrix products. This pays on a CPU whose time goes into arithmetic.

Maps are (B, H, W, channels) here, which is how channels-last tensors lie in memory.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Below these, changing the basis takes as long as it saves.
MIN_CHANNELS = 64
MIN_SIDE = 12
MIN_CELLS = 2048  # in the batch
TILES_PER_THREAD = 128  # that are worked on at once, so that they stay in the cache

# The paper's B^T, G and A^T for F(4, 3). Each acts along one side of a tile.
FROM_INPUT = torch.tensor(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ],
    dtype=torch.float32,
)
FROM_KERNEL = torch.tensor(
    [
        [1 / 4, 0, 0],
        [-1 / 6, -1 / 6, -1 / 6],
        [-1 / 6, 1 / 6, -1 / 6],
        [1 / 24, 1 / 12, 1 / 6],
        [1 / 24, -1 / 12, 1 / 6],
        [0, 0, 1],
    ]
)
TO_OUTPUT = torch.tensor(
    [
        [1, 1, 1, 1, 1, 0],
        [0, 1, -1, 2, -2, 0],
        [0, 1, 1, 4, 4, 0],
        [0, 1, -1, 8, -8, 1],
    ],
    dtype=torch.float32,
)
FROM_FLIPPED_KERNEL = FROM_KERNEL.flip(1)


def use_winograd(model: nn.Module) -> None:
    """Change the class of the layers that can gain. They keep their weights and names."""
    for layer in model.modules():
        if type(layer) is not nn.Conv2d or layer.bias is not None:
            continue
        is_plain = (layer.kernel_size, layer.stride, layer.padding) == ((3, 3), (1, 1), (1, 1))
        if is_plain and min(layer.weight.shape[:2]) >= MIN_CHANNELS:
            layer.__class__ = WinogradConv2d


class WinogradConv2d(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        batch_size, _, height, width = input.shape
        is_large = min(height, width) >= MIN_SIDE and batch_size * height * width >= MIN_CELLS
        if not (self.training and is_large):
            return super().forward(input)
        y: Tensor = Convolution.apply(input.permute(0, 2, 3, 1), self.weight)
        return y.permute(0, 3, 1, 2)


class Convolution(torch.autograd.Function):
    """Convolve maps (B, H, W, C) with a weight (K, C, 3, 3), at stride 1 and padding 1."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        kernels = _change_basis(FROM_KERNEL, weight.permute(2, 3, 1, 0))  # (36, C, K)
        y = x.new_empty(*x.shape[:3], len(weight))
        for part in _parts(x):
            tiles = _change_basis(FROM_INPUT, _cut_tiles(x[part], border=1))  # (36, tiles, C)
            _join_tiles(tiles @ kernels, into=y[part])
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor]:
        """`dx` is `dy` convolved with the flipped kernels. The same tiles of `dy` give theirs."""
        x, weight = ctx.saved_tensors
        kernels = _change_basis(FROM_FLIPPED_KERNEL, weight.permute(2, 3, 0, 1))  # (36, K, C)
        d_kernels = torch.zeros_like(kernels)
        dx = x.new_empty(x.shape)
        for part in _parts(x):
            dy_tiles = _change_basis(FROM_INPUT, _cut_tiles(dy[part], border=1))  # (36, tiles, K)
            x_tiles = _change_basis(TO_OUTPUT.T, _cut_tiles(x[part], border=0))  # (36, tiles, C)
            _join_tiles(dy_tiles @ kernels, into=dx[part])
            d_kernels.baddbmm_(dy_tiles.mT, x_tiles)
        d_weight = _change_basis(FROM_FLIPPED_KERNEL.T, d_kernels)  # (9, K, C)
        return dx, d_weight.unflatten(0, (3, 3)).permute(2, 3, 0, 1)


def _parts(x: Tensor) -> list[slice]:
    """Split the batch into runs of images."""
    batch_size, height, width, _ = x.shape
    tiles_per_image = math.ceil(height / 4) * math.ceil(width / 4)
    images = max(1, TILES_PER_THREAD * torch.get_num_threads() // tiles_per_image)
    return [slice(start, start + images) for start in range(0, batch_size, images)]


def _change_basis(matrix: Tensor, tiles: Tensor) -> Tensor:
    """Apply an (n, m) matrix along both sides of tiles (m, m, ..., C), giving (n * n, -1, C)."""
    n, m = matrix.shape
    half_changed = matrix @ tiles.reshape(m, -1)
    changed = matrix @ half_changed.view(n, m, -1)
    return changed.view(n * n, -1, tiles.shape[-1])


def _cut_tiles(x: Tensor, border: int) -> Tensor:
    """Cut maps into tiles of 4x4 cells and a border: (side, side, B, rows, columns, channels)."""
    _, height, width, _ = x.shape
    padding = (0, 0, border, border + -width % 4, border, border + -height % 4)
    padded = F.pad(x, padding) if any(padding) else x
    side = 4 + 2 * border
    return padded.unfold(1, side, 4).unfold(2, side, 4).permute(4, 5, 0, 1, 2, 3)


def _join_tiles(products: Tensor, into: Tensor) -> None:
    """Turn (36, tiles, channels) back into maps."""
    batch_size, height, width, channels = into.shape
    tiles = _change_basis(TO_OUTPUT, products)
    tiles = tiles.view(4, 4, batch_size, math.ceil(height / 4), -1, channels)
    maps = tiles.permute(2, 3, 0, 4, 1, 5)  # (B, rows, 4, columns, 4, channels)
    if height % 4 or width % 4:  # the last tiles stick out
        into.copy_(maps.flatten(3, 4).flatten(1, 2)[:, :height, :width])
    else:
        into.view(maps.shape).copy_(maps)

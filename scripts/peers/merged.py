"""Nearest upsampling merged into the 3x3 convolution after it, as facegen does: 4/9 of the products."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from peers.generators import ResNetGan, TinyDecoder, UpBlock

Merge = Callable[[nn.Conv2d], nn.Module]


def merged_weights(conv: nn.Conv2d) -> Tensor:
    """The 4x4 taps of a transposed convolution. Each is the sum of the taps that read one input pixel."""
    sums = conv.weight.new_tensor([[0, 0, 1], [0, 1, 1], [1, 1, 0], [1, 0, 0]])
    return sums @ conv.weight @ sums.T


class Transposed(nn.Module):
    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.weight = nn.Parameter(merged_weights(conv).transpose(0, 1).contiguous())
        self.bias = conv.bias

    def forward(self, x: Tensor) -> Tensor:
        return F.conv_transpose2d(x, self.weight, self.bias, stride=2, padding=1)


class SubPixel(nn.Module):
    """A 2x2 convolution to four times the channels, then depth to space, less a border of one pixel."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        taps = merged_weights(conv)
        self.weight = nn.Parameter(
            torch.cat([taps[:, :, y::2, x::2].flip(2, 3) for y in range(2) for x in range(2)])
        )
        self.bias = None if conv.bias is None else nn.Parameter(conv.bias.repeat(4))

    def forward(self, x: Tensor) -> Tensor:
        x = F.conv2d(x, self.weight, self.bias, padding=1)
        count, channels, height, width = x.shape
        x = x.permute(0, 2, 3, 1).reshape(count, height, width, 2, 2, channels // 4).transpose(2, 3)
        return x.reshape(count, 2 * height, 2 * width, channels // 4).permute(0, 3, 1, 2)[:, :, 1:-1, 1:-1]


class MergedBlock(nn.Module):
    """The 1x1 shortcut also moves before its upsampling."""

    def __init__(self, block: UpBlock, merge: Merge) -> None:
        super().__init__()
        self.block, self.first = block, merge(block.conv1)

    def forward(self, x: Tensor, condition: Tensor | None) -> Tensor:
        block = self.block
        y = self.first(block.norm1(x, condition).relu())
        shortcut = F.interpolate(block.shortcut(x), scale_factor=2)
        return block.conv2(block.norm2(y, condition).relu()) + shortcut


MERGES: dict[str, Merge] = {"transposed": Transposed, "sub-pixel": SubPixel}


def merge_upsampling(net: nn.Module, merge: Merge) -> None:
    if isinstance(net, ResNetGan):
        net.blocks = nn.ModuleList(MergedBlock(block, merge) for block in net.blocks)
    elif isinstance(net, TinyDecoder):
        for index in range(len(net)):
            if isinstance(net[index], nn.Upsample):
                net[index], net[index + 1] = nn.Identity(), merge(net[index + 1])
    else:
        raise TypeError(f"{type(net).__name__} has no nearest upsampling")

"""Generators with branches, in plain PyTorch, written from their papers. Their weights are seeded, not
trained, which changes no rate."""

import math
import warnings
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

GAIN = math.sqrt(2)


class ScaledLinear(nn.Module):
    """A dense layer whose weights are stored with unit variance and scaled when used."""

    def __init__(self, inputs: int, outputs: int, bias: float = 0, rate: float = 1) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs) / rate)
        self.bias = nn.Parameter(torch.full((outputs,), float(bias)))
        self.rate, self.scale = rate, rate / math.sqrt(inputs)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight * self.scale, self.bias * self.rate)


def lowpass(channels: int) -> Tensor:
    taps = torch.tensor([1.0, 3, 3, 1]) / 4
    return torch.outer(taps, taps).expand(channels, 1, 4, 4).clone()


def blur(x: Tensor, taps: Tensor) -> Tensor:
    """torch.compile fuses sums with their neighbours, but not a depthwise convolution."""
    if not torch.compiler.is_compiling():
        return F.conv2d(x, taps, padding=1, groups=len(taps))
    x = F.pad(x, (1, 1, 1, 1))
    x = x[..., :-3] + x[..., 3:] + 3 * (x[..., 1:-2] + x[..., 2:-1])
    return (x[:, :, :-3] + x[:, :, 3:] + 3 * (x[:, :, 1:-2] + x[:, :, 2:-1])) / 16


def enlarge(x: Tensor, taps: Tensor) -> Tensor:
    if not torch.compiler.is_compiling():
        return F.conv_transpose2d(x, taps, stride=2, padding=1, groups=len(taps))
    return F.interpolate(F.pad(x, (1, 1, 1, 1)), scale_factor=2, mode="bilinear")[:, :, 2:-2, 2:-2]


class StyledConv(nn.Module):
    """The style scales the maps before and after a convolution that all images share."""

    def __init__(
        self, width: int, inputs: int, outputs: int, side: int, up: bool = False, rgb: bool = False
    ) -> None:
        super().__init__()
        size = 1 if rgb else 3
        self.style = ScaledLinear(width, inputs, bias=1)
        self.weight = nn.Parameter(torch.randn(outputs, inputs, size, size))
        self.bias = nn.Parameter(torch.zeros(outputs, 1, 1))
        self.up, self.rgb, self.scale = up, rgb, 1 / math.sqrt(inputs * size * size)
        if not rgb:
            self.noise_gain = nn.Parameter(torch.zeros(()))
            self.register_buffer("noise", torch.randn(side, side))
        if up:
            self.register_buffer("taps", lowpass(outputs), persistent=False)

    def forward(self, x: Tensor, w: Tensor) -> Tensor:
        style, weight = self.style(w), self.weight * self.scale
        x = x * style[:, :, None, None].to(x.dtype)
        if self.up:
            x = F.conv_transpose2d(x, weight.transpose(0, 1), stride=2)
        else:
            x = F.conv2d(x, weight, padding=weight.shape[-1] // 2)
        if self.rgb:
            return x + self.bias
        energy = F.linear(style.square(), weight.square().sum((2, 3)))
        x = x * (energy + 1e-8).rsqrt()[:, :, None, None].to(x.dtype)
        if self.up:
            x = blur(x, self.taps)
        return (
            F.leaky_relu(x + (self.noise * self.noise_gain).to(x.dtype) + self.bias.to(x.dtype), 0.2) * GAIN
        )


class StyleGan2(nn.Module):
    """Karras et al. 2020, the skip generator. `channels` are those at 4x4, 8x8 and so on."""

    def __init__(self, channels: list[int], width: int = 512, depth: int = 8) -> None:
        super().__init__()
        self.latent_shape = (width,)
        self.mapping = nn.ModuleList(ScaledLinear(width, width, rate=0.01) for _ in range(depth))
        self.start = nn.Parameter(torch.randn(1, channels[0], 4, 4))
        self.ups = nn.ModuleList(
            StyledConv(width, a, b, 8 << i, up=True) for i, (a, b) in enumerate(pairwise(channels))
        )
        self.convs = nn.ModuleList(StyledConv(width, c, c, 4 << i) for i, c in enumerate(channels))
        self.rgbs = nn.ModuleList(StyledConv(width, c, 3, 4 << i, rgb=True) for i, c in enumerate(channels))
        self.register_buffer("taps", lowpass(3), persistent=False)

    def forward(self, z: Tensor) -> Tensor:
        w = z * (z.square().mean(1, keepdim=True) + 1e-8).rsqrt()
        for layer in self.mapping:
            w = F.leaky_relu(layer(w), 0.2) * GAIN
        x = self.convs[0](self.start.expand(len(z), -1, -1, -1), w)
        image = self.rgbs[0](x, w)
        for up, conv, rgb in zip(self.ups, self.convs[1:], self.rgbs[1:], strict=True):
            x = conv(up(x, w), w)
            image = enlarge(image, self.taps) + rgb(x, w)
        return image


class Norm(nn.Module):
    """Batch norm whose scale and shift follow a vector of the image's own, if it has one."""

    def __init__(self, channels: int, condition: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(channels, affine=not condition)
        self.modulation = nn.Linear(condition, 2 * channels) if condition else None

    def forward(self, x: Tensor, condition: Tensor | None) -> Tensor:
        if self.modulation is None:
            return self.norm(x)
        scale, shift = self.modulation(condition)[:, :, None, None].chunk(2, 1)
        return self.norm(x) * (1 + scale) + shift


class UpBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, condition: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = Norm(inputs, condition), Norm(outputs, condition)
        self.conv1, self.conv2 = (
            nn.Conv2d(inputs, outputs, 3, padding=1),
            nn.Conv2d(outputs, outputs, 3, padding=1),
        )
        self.shortcut = nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor, condition: Tensor | None) -> Tensor:
        y = self.conv1(F.interpolate(self.norm1(x, condition).relu(), scale_factor=2))
        return self.conv2(self.norm2(y, condition).relu()) + self.shortcut(F.interpolate(x, scale_factor=2))


class Attention(nn.Module):
    """Zhang et al. 2019, with keys and values pooled."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.query, self.key, self.value = (
            nn.Conv2d(channels, channels // part, 1, bias=False) for part in (8, 8, 2)
        )
        self.out = nn.Conv2d(channels // 2, channels, 1, bias=False)
        self.gain = nn.Parameter(torch.tensor(0.1))

    def forward(self, x: Tensor) -> Tensor:
        key, value = (F.max_pool2d(layer(x), 2).flatten(2) for layer in (self.key, self.value))
        weights = (self.query(x).flatten(2).transpose(1, 2) @ key).softmax(-1)
        return x + self.gain * self.out((value @ weights.transpose(1, 2)).unflatten(2, x.shape[2:]))


class ResNetGan(nn.Module):
    """Without classes, the generator of SNGAN and WGAN-GP. With them, BigGAN's: each block is conditioned on
    the class and on its own part of the latent. Attention follows the maps of `attention_side`."""

    def __init__(
        self, channels: list[int], latent: int = 128, classes: int = 0, attention_side: int = 0
    ) -> None:
        super().__init__()
        self.latent_shape, self.classes = (latent,), classes
        self.part = latent // len(channels) if classes else latent
        self.embedding = nn.Embedding(classes, 128) if classes else None
        self.dense = nn.Linear(self.part, channels[0] * 16)
        condition = self.part + 128 if classes else 0
        self.blocks = nn.ModuleList(UpBlock(a, b, condition) for a, b in pairwise(channels))
        self.attentions = nn.ModuleList(
            Attention(c) if 8 << i == attention_side else nn.Identity() for i, c in enumerate(channels[1:])
        )
        self.head = nn.Sequential(
            nn.BatchNorm2d(channels[-1]), nn.ReLU(), nn.Conv2d(channels[-1], 3, 3, padding=1), nn.Tanh()
        )

    def forward(self, z: Tensor, label: Tensor | None = None) -> Tensor:
        parts = z.split(self.part, 1)
        x = self.dense(parts[0]).unflatten(1, (-1, 4, 4))
        for i, (block, attention) in enumerate(zip(self.blocks, self.attentions, strict=True)):
            x = attention(
                block(x, torch.cat([self.embedding(label), parts[i + 1]], 1) if self.embedding else None)
            )
        return self.head(x)


class TinyBlock(nn.Sequential):
    def __init__(self) -> None:
        convs = [nn.Conv2d(64, 64, 3, padding=1) for _ in range(3)]
        super().__init__(convs[0], nn.ReLU(), convs[1], nn.ReLU(), convs[2])

    def forward(self, x: Tensor) -> Tensor:
        return (super().forward(x) + x).relu()


class TinyDecoder(nn.Sequential):
    """The shape of TAESD, which decodes a diffusion model's latents: 4x64x64 to 3x512x512."""

    latent_shape = (4, 64, 64)

    def __init__(self) -> None:
        layers: list[nn.Module] = [nn.Conv2d(4, 64, 3, padding=1), nn.ReLU()]
        for _ in range(3):
            layers += [
                TinyBlock(),
                TinyBlock(),
                TinyBlock(),
                nn.Upsample(scale_factor=2),
                nn.Conv2d(64, 64, 3, padding=1, bias=False),
            ]
        super().__init__(*layers, TinyBlock(), nn.Conv2d(64, 3, 3, padding=1))

    def forward(self, z: Tensor) -> Tensor:
        return super().forward((z / 3).tanh() * 3)


GENERATORS: dict[str, Callable[[], nn.Module]] = {
    "stylegan2-64": lambda: StyleGan2([256, 256, 256, 128, 64], width=256, depth=4),
    "biggan-64": lambda: ResNetGan([256, 256, 128, 128, 64], latent=120, classes=3, attention_side=32),
    "sngan-32": lambda: ResNetGan([256] * 4),
    "biggan-128": lambda: ResNetGan(
        [1536, 1536, 768, 384, 192, 96], latent=120, classes=1000, attention_side=64
    ),
    "stylegan2-256": lambda: StyleGan2([512] * 5 + [256, 128]),
    "stylegan2-1024": lambda: StyleGan2([512] * 5 + [256, 128, 64, 32]),
    "taesd-512": TinyDecoder,
}


def inputs_for(net: nn.Module, count: int, device: str = "cpu") -> list[Tensor]:
    classes = getattr(net, "classes", 0)
    labels = [torch.arange(count, device=device) % classes] if classes else []
    return [torch.randn(count, *net.latent_shape, device=device), *labels]


def build(name: str, device: str = "cpu") -> nn.Module:
    """The weights are scaled so that the image's values are near 1 in size."""
    torch.manual_seed(0)
    net = GENERATORS[name]().requires_grad_(False)
    for layer in net.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = None
        elif isinstance(layer, nn.Conv2d) and name.startswith("taesd"):
            layer.weight *= 1.8
        elif isinstance(layer, StyledConv) and layer.rgb:
            layer.weight *= 0.15
        elif isinstance(layer, StyledConv):
            layer.noise_gain.fill_(0.1)
    net.to(device)
    if any(isinstance(layer, nn.BatchNorm2d) for layer in net.modules()):
        net(*inputs_for(net, 16, device))
    return net.eval()


def export(net: nn.Module, path: Path) -> None:
    """As ONNX with a symbolic batch, by the exporter that needs no further package."""
    inputs = tuple(inputs_for(net, 1))
    names = ["z", "label"][: len(inputs)]
    axes = {name: {0: "batch"} for name in names}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(net, inputs, path, dynamo=False, input_names=names, dynamic_axes=axes)

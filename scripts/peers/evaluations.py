"""The networks that diffusion users run, at full size with seeded weights. Each module is one evaluation.

Needs PyTorch, and for some networks torchvision, diffusers or transformers."""

import math
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

DDPM_CIFAR: dict[str, Any] = {  # the configuration of google/ddpm-cifar10-32
    "sample_size": 32,
    "block_out_channels": (128, 256, 256, 256),
    "layers_per_block": 2,
    "attention_head_dim": None,
    "norm_eps": 1e-6,
    "down_block_types": ("DownBlock2D", "AttnDownBlock2D", "DownBlock2D", "DownBlock2D"),
    "up_block_types": ("UpBlock2D", "UpBlock2D", "AttnUpBlock2D", "UpBlock2D"),
    "downsample_padding": 0,
    "flip_sin_to_cos": False,
    "freq_shift": 1,
}
SD_VAE: dict[str, Any] = {
    "block_out_channels": (128, 256, 512, 512),
    "layers_per_block": 2,
    "latent_channels": 4,
    "down_block_types": ("DownEncoderBlock2D",) * 4,
    "up_block_types": ("UpDecoderBlock2D",) * 4,
}
SAMPLE_SHAPES = {
    "dit-xl": (4, 32, 32),
    "dit-b": (4, 32, 32),
    "ddpm-cifar": (3, 32, 32),
    "sd15-unet": (4, 64, 64),
    "sd-vae": (4, 32, 32),
    "inception": (3, 299, 299),
    "dinov2-l": (3, 224, 224),
    "dinov2-s": (3, 224, 224),
}
TRANSFORMERS = {  # width, depth and heads
    "dit-xl": (1152, 28, 16),
    "dit-b": (768, 12, 12),
    "dinov2-l": (1024, 24, 16),
    "dinov2-s": (384, 12, 6),
}


def modulated(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return functional.layer_norm(x, x.shape[-1:], eps=1e-6) * (1 + scale[:, None]) + shift[:, None]


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.conditioning = nn.Linear(width, 6 * width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        m = self.conditioning(condition).chunk(6, 1)
        q, k, v = self.qkv(modulated(x, m[0], m[1])).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        x = x + m[2][:, None] * self.out(attended)
        hidden = functional.gelu(self.up(modulated(x, m[3], m[4])), approximate="tanh")
        return x + m[5][:, None] * self.down(hidden)


class Transformer(nn.Module):
    """The layers of DiT and SiT (Peebles and Xie, 2023). With 8 outputs, the last 4 are the variance's.

    The last class is the null class."""

    def __init__(
        self, width: int, depth: int, heads: int, side: int = 32, classes: int = 1000, outputs: int = 4
    ) -> None:
        super().__init__()
        self.grid = side // 2
        self.patches = nn.Conv2d(4, width, 2, 2)
        self.positions = nn.Parameter(torch.randn(self.grid**2, width) / 2)
        self.time = nn.Sequential(nn.Linear(256, width), nn.SiLU(), nn.Linear(width, width))
        self.classes = nn.Embedding(classes + 1, width)
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(depth))
        self.conditioning, self.pixels = nn.Linear(width, 2 * width), nn.Linear(width, outputs * 2 * 2)

    def forward(self, sample: Tensor, t: Tensor, label: Tensor) -> Tensor:
        frequencies = torch.exp(torch.arange(128, device=t.device, dtype=t.dtype) * (-math.log(1e4) / 128))
        angles = t.reshape(-1, 1) * frequencies
        embedded = torch.cat([angles.cos(), angles.sin()], 1).to(sample.dtype)
        condition = functional.silu(self.time(embedded) + self.classes(label))
        x = self.patches(sample).flatten(2).transpose(1, 2) + self.positions
        for block in self.blocks:
            x = block(x, condition)
        x = self.pixels(modulated(x, *self.conditioning(condition).chunk(2, 1)))
        return functional.pixel_shuffle(x.transpose(1, 2).unflatten(2, (self.grid, self.grid)), 2)


class Call(nn.Module):
    """A library's network, called with plain tensors."""

    def __init__(self, net: nn.Module, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.net, self.function = net, function

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(self.net, *inputs)


def diffusers_network(name: str) -> nn.Module:
    import diffusers

    if name == "sd-vae":
        autoencoder = diffusers.AutoencoderKL(**SD_VAE)
        return nn.Sequential(autoencoder.post_quant_conv, autoencoder.decoder)
    if name == "ddpm-cifar":
        unet = diffusers.UNet2DModel(**DDPM_CIFAR)
    else:
        unet = diffusers.UNet2DConditionModel(sample_size=64, cross_attention_dim=768)
    return Call(unet, lambda net, x, t, *text: net(x, t.flatten(), *text).sample)


def inception() -> nn.Module:
    import torchvision

    net = torchvision.models.inception_v3(aux_logits=False, init_weights=False)
    net.fc = nn.Identity()
    for layer in net.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    return Call(net, lambda net, x: net(x).reshape(-1, 1, 32, 64))


def pooled(model: nn.Module) -> nn.Module:
    """DINOv2's features, in rows of 32 as if they were an image."""
    rows = model.config.hidden_size // 32
    return Call(model, lambda net, x: net(x).pooler_output.reshape(-1, 1, rows, 32))


def trained_dinov2(name: str) -> nn.Module:
    """The positions are resized once, to those of 224 x 224 pixels, and not in each evaluation."""
    import transformers

    model = transformers.Dinov2Model.from_pretrained(name).eval().requires_grad_(False)
    side = SAMPLE_SHAPES["dinov2-s"][-1]
    tokens = torch.empty(1, 1 + (side // model.config.patch_size) ** 2, model.config.hidden_size)
    positions = model.embeddings.interpolate_pos_encoding(tokens, side, side)
    model.embeddings.interpolate_pos_encoding = lambda *_: positions
    return pooled(model).eval()


def dinov2(width: int, depth: int, heads: int) -> nn.Module:
    import transformers

    config = transformers.Dinov2Config(
        hidden_size=width, num_hidden_layers=depth, num_attention_heads=heads, image_size=224, patch_size=14
    )
    return pooled(transformers.Dinov2Model(config))


def build(name: str, device: str = "cpu") -> nn.Module:
    torch.manual_seed(0)
    with torch.device(device):
        if name.startswith("dit"):
            net: nn.Module = Transformer(*TRANSFORMERS[name])
        elif name == "inception":
            net = inception()
        elif name.startswith("dinov2"):
            net = dinov2(*TRANSFORMERS[name])
        else:
            net = diffusers_network(name)
    return net.to(device).eval().requires_grad_(False)


def inputs_for(name: str, batch: int, device: str = "cpu") -> dict[str, Tensor]:
    torch.manual_seed(1)
    inputs = {"sample": torch.randn(batch, *SAMPLE_SHAPES[name])}
    if name in ("dit-xl", "dit-b", "ddpm-cifar", "sd15-unet"):
        inputs["t"] = torch.full((batch, 1), 500.0)
    if name.startswith("dit"):
        inputs["label"] = torch.randint(1000, (batch,))
    if name == "sd15-unet":
        inputs["text"] = torch.randn(batch, 77, 768)
    return {key: values.to(device) for key, values in inputs.items()}


def converted(inputs: Iterable[Tensor], dtype: torch.dtype) -> list[Tensor]:
    """A label or a time has at most two axes, and keeps its type."""
    return [values.to(dtype) if i == 0 or values.dim() > 2 else values for i, values in enumerate(inputs)]


def export(net: nn.Module, inputs: dict[str, Tensor], path: Path) -> None:
    """As ONNX for a batch of one. A large network's weights go to files beside it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(net, tuple(inputs.values()), str(path), dynamo=False, input_names=list(inputs))

#!/usr/bin/env python3
"""Trains the bundled architecture on a folder of pictures, and writes a network in the course's format.

Needs PyTorch, NumPy and Pillow, and uses a GPU if there is one. The recipe suits a few thousand pictures:
hinge loss, a spectrally normalised critic, differentiable augmentation, and an average of the generator.
"""

import argparse
import copy
import sys
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

CHANNELS = [512, 256, 128, 64, 3]
LATENT_SIZE = 100
SIDE = 64
ENDINGS = {".bmp", ".jpeg", ".jpg", ".png", ".webp"}
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
STEPS_PER_SAVE = 1000


class Generator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.dense = nn.Linear(LATENT_SIZE, 4 * 4 * CHANNELS[0])
        self.norms: Any = nn.ModuleList(nn.BatchNorm2d(channels) for channels in CHANNELS[:-1])
        self.ups: Any = nn.ModuleList(nn.ConvTranspose2d(a, b, 5, 2, 1) for a, b in pairwise(CHANNELS))
        for layer in [self.dense, *self.ups]:
            nn.init.normal_(layer.weight, 0, 0.02)

    def forward(self, latents: Tensor) -> Tensor:
        maps: Tensor = self.dense(latents).view(-1, 4, 4, CHANNELS[0]).permute(0, 3, 1, 2)
        for norm, up in zip(self.norms, self.ups, strict=True):
            maps = up(norm(maps).relu())[:, :, :-1, :-1]  # the course pads by 1 before and 2 after
        return maps.float().tanh()

    def course_bytes(self) -> bytes:
        arrays = [self.dense.weight.T, self.dense.bias]
        for norm, up in zip(self.norms, self.ups, strict=True):
            arrays += [norm.bias, norm.weight, norm.running_mean, norm.running_var]
            arrays += [up.weight.permute(2, 3, 1, 0), up.bias]
        return b"".join(array.detach().cpu().numpy().astype("<f4").tobytes() for array in arrays)


def make_critic() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(reversed(CHANNELS)):
        layers += [spectral_norm(nn.Conv2d(inputs, outputs, 4, 2, 1)), nn.LeakyReLU(0.1)]
        if outputs < CHANNELS[0]:
            layers += [spectral_norm(nn.Conv2d(outputs, outputs, 3, 1, 1)), nn.LeakyReLU(0.1)]
    return nn.Sequential(*layers, nn.Flatten(), spectral_norm(nn.Linear(4 * 4 * CHANNELS[0], 1)))


def load_pictures(folder: Path) -> Tensor:
    """The central square of each picture, as bytes of shape [N][3][SIDE][SIDE]."""
    pictures = []
    for path in sorted(path for path in folder.rglob("*") if path.suffix.lower() in ENDINGS):
        try:
            with Image.open(path) as picture:
                upright = ImageOps.exif_transpose(picture.convert("RGB"))
                pictures.append(np.asarray(ImageOps.fit(upright, (SIDE, SIDE), Image.Resampling.LANCZOS)))
        except OSError as error:
            sys.exit(f"{path}: {error}")
    if not pictures:
        sys.exit(f"{folder}: no pictures found (expected files ending in {', '.join(sorted(ENDINGS))})")
    return torch.tensor(np.stack(pictures), device=DEVICE).permute(0, 3, 1, 2)


def draw_latents(count: int) -> Tensor:
    return torch.rand(count, LATENT_SIZE, device=DEVICE) * 2 - 1


def augment(images: Tensor) -> Tensor:
    """Random brightness, saturation, contrast, shift and a hole: the critic cannot then learn a small set."""
    count = len(images)
    chance = torch.rand(5, count, 1, 1, 1, device=DEVICE)
    images = images + (chance[0] - 0.5) * 0.6
    grey = images.mean(1, keepdim=True)
    images = (images - grey) * (chance[1] * 1.2 + 0.4) + grey
    mean = images.mean((1, 2, 3), keepdim=True)
    images = (images - mean) * (chance[2] * 0.6 + 0.7) + mean
    position = torch.arange(SIDE, device=DEVICE)
    rows, columns = torch.randint(13, (2, count, 1), device=DEVICE) + position
    images = nn.functional.pad(images, (6, 6, 6, 6))
    images = images.gather(2, rows[:, None, :, None].expand(count, 3, SIDE, SIDE + 12))
    images = images.gather(3, columns[:, None, None, :].expand(count, 3, SIDE, SIDE))
    hole = ((position[:, None] - chance[3] * SIDE).abs() < 12) & ((position - chance[4] * SIDE).abs() < 12)
    return (images * ~hole).contiguous(memory_format=torch.channels_last)


class Trainer:
    def __init__(self, pictures: Tensor, batch: int) -> None:
        self.pictures, self.batch = pictures, batch
        self.generator = Generator().to(DEVICE)
        self.critic = make_critic().to(DEVICE)
        self.average = copy.deepcopy(self.generator).requires_grad_(False)
        self.generator_optimiser = torch.optim.Adam(self.generator.parameters(), 2e-4, (0.0, 0.99))
        self.critic_optimiser = torch.optim.Adam(self.critic.parameters(), 4e-4, (0.0, 0.99))

    def step(self, number: int) -> None:
        real = self.pictures[torch.randint(len(self.pictures), (self.batch,), device=DEVICE)] / 127.5 - 1
        real = torch.where(torch.rand(self.batch, 1, 1, 1, device=DEVICE) < 0.5, real, real.flip(3))
        mixed_precision = torch.autocast(
            DEVICE, torch.bfloat16, enabled=DEVICE == "cuda", cache_enabled=False
        )
        with mixed_precision:
            fake = self.generator(draw_latents(self.batch))
            of_real, of_fake = self.critic(augment(torch.cat([real, fake.detach()]))).float().chunk(2)
        self.critic_optimiser.zero_grad()
        ((1 - of_real).relu().mean() + (1 + of_fake).relu().mean()).backward()
        self.critic_optimiser.step()
        with mixed_precision:
            loss = -self.critic(augment(fake)).float().mean()
        self.generator_optimiser.zero_grad()
        loss.backward(inputs=list(self.generator.parameters()))
        self.generator_optimiser.step()
        for averaged, newest in zip(self.average.parameters(), self.generator.parameters(), strict=True):
            averaged.lerp_(newest.detach(), max(1 / number, 1e-3))

    def save(self, path: Path) -> None:
        """The averaged weights need batch norm statistics of their own."""
        for norm in self.average.norms:
            norm.reset_running_stats()
            norm.momentum = None
        for _ in range(20):
            self.average(draw_latents(self.batch))
        draft = path.with_name(path.name + ".part")
        draft.write_bytes(self.average.course_bytes())
        draft.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pictures", type=Path, help="a folder, searched with its subfolders")
    parser.add_argument(
        "network", type=Path, help=f"the file to write, every {STEPS_PER_SAVE} steps and at the end"
    )
    parser.add_argument("--steps", type=int, default=70_000, help="default: %(default)s")
    parser.add_argument("--batch", type=int, default=128, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    options = parser.parse_args()
    if min(options.steps, options.batch) < 1 or not options.network.parent.is_dir():
        parser.error("expected positive --steps and --batch, and a network in a folder that exists")
    torch.manual_seed(options.seed)
    torch.backends.cudnn.benchmark = True
    trainer = Trainer(load_pictures(options.pictures), options.batch)
    for number in range(1, options.steps + 1):
        trainer.step(number)
        if number % STEPS_PER_SAVE == 0 or number == options.steps:
            trainer.save(options.network)
            print(f"step {number}: wrote {options.network}", flush=True)


if __name__ == "__main__":
    main()

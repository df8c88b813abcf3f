"""Tiny networks of diffusers with seeded weights, and diffusers' own sampling from facegen's noise."""

import inspect
import sys
from unittest import mock

import pytest

from sampler_models import start_noise, step_noise

torch = pytest.importorskip("torch")
diffusers = pytest.importorskip("diffusers")
diffusers.utils.logging.set_verbosity_error()
torch.set_num_threads(1)

SCHEDULERS = {
    "ddpm": "DDPMScheduler",
    "ddim": "DDIMScheduler",
    "euler": "EulerDiscreteScheduler",
    "euler-ancestral": "EulerAncestralDiscreteScheduler",
    "heun": "HeunDiscreteScheduler",
    "dpm++2m": "DPMSolverMultistepScheduler",
}


def seeded(kind, seed=0, **config):
    """The weights that start at zero or one are perturbed, or they would test nothing."""
    torch.manual_seed(seed)
    network = getattr(diffusers, kind)(**config).eval().requires_grad_(False)
    for weights in network.parameters():
        weights.add_(0.05 * torch.randn_like(weights))
    return network


def unet(seed=0, **changes):
    config = {
        "sample_size": 8,
        "block_out_channels": (8, 16),
        "down_block_types": ("DownBlock2D", "AttnDownBlock2D"),
        "up_block_types": ("AttnUpBlock2D", "UpBlock2D"),
        "layers_per_block": 1,
        "norm_num_groups": 4,
    }
    return seeded("UNet2DModel", seed, **config | changes)


def dit(**changes):
    config = {
        "sample_size": 8,
        "num_layers": 2,
        "num_attention_heads": 2,
        "attention_head_dim": 16,
        "out_channels": 8,
    }
    return seeded("DiTTransformer2DModel", **config | changes)


def autoencoder(kind="AutoencoderKL", **changes):
    config = {
        "sample_size": 16,
        "block_out_channels": (8, 16),
        "down_block_types": ("DownEncoderBlock2D",) * 2,
        "up_block_types": ("UpDecoderBlock2D",) * 2,
        "norm_num_groups": 4,
    }
    return seeded(kind, **config | changes)


def sample(scheduler, denoise, shape, count=2, steps=None, seed=0, eta=0.0, **schedule):
    """The loop of diffusers' pipelines. `denoise` takes the sample and a time for each image."""
    scheduler.set_timesteps(steps, **schedule)
    x = torch.from_numpy(start_noise(seed, range(count), shape)) * getattr(scheduler, "init_noise_sigma", 1)
    extra = {"eta": eta} if "eta" in inspect.signature(scheduler.step).parameters else {}
    for step, time in enumerate(scheduler.timesteps):
        scaled = scheduler.scale_model_input(x, time) if hasattr(scheduler, "scale_model_input") else x
        noise = torch.from_numpy(step_noise(seed, range(count), step, shape))
        with mock.patch.object(sys.modules[type(scheduler).__module__], "randn_tensor", create=True) as draw:
            draw.return_value = noise
            x = scheduler.step(denoise(scaled, time.expand(count)), time, x, **extra).prev_sample
    return x

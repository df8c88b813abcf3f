"""Samples DiT as its paper does (Peebles and Xie, 2023), in eager PyTorch with the state on the device."""

from collections.abc import Callable

import torch
from torch import Tensor

TRAINING_STEPS = 1000
NULL_CLASS = 1000
GUIDANCE, GUIDED_CHANNELS = 1.5, 3
LATENT_SCALE = 0.18215


def sample(denoise: Callable[..., Tensor], decode: Callable[..., Tensor], x: Tensor, steps: int) -> Tensor:
    """Guided DDPM with a learned variance, from the noise `x` and random labels to bytes on the host."""
    times = torch.linspace(0, TRAINING_STEPS - 1, steps, dtype=torch.float64).round().long()
    alpha_bars = (1 - torch.linspace(1e-4, 0.02, TRAINING_STEPS, dtype=torch.float64)).cumprod(0)[times]
    earlier = torch.cat([alpha_bars.new_ones(1), alpha_bars[:-1]])
    betas = 1 - alpha_bars / earlier
    posterior_variances = betas * (1 - earlier) / (1 - alpha_bars)
    labels = torch.randint(NULL_CLASS, (len(x),), device=x.device)
    labels = torch.cat([labels, torch.full_like(labels, NULL_CLASS)])
    for k in reversed(range(steps)):
        t = torch.full((2 * len(x), 1), float(times[k]), device=x.device)
        conditional, unconditional = denoise(torch.cat([x, x]), t, labels).chunk(2)
        noise, v = conditional.chunk(2, 1)
        noise[:, :GUIDED_CHANNELS] = unconditional[:, :GUIDED_CHANNELS].lerp(
            noise[:, :GUIDED_CHANNELS], GUIDANCE
        )
        x = (x - float(betas[k] / (1 - alpha_bars[k]).sqrt()) * noise) / float((1 - betas[k]).sqrt())
        if k > 0:
            lowest, highest = float(posterior_variances[k].log()), float(betas[k].log())
            log_variance = lowest + (v + 1) / 2 * (highest - lowest)
            x = x + (log_variance / 2).exp() * torch.randn_like(x)
    images = (127.5 * decode(x / LATENT_SCALE) + 128).clamp(0, 255)
    return images.permute(0, 2, 3, 1).to(torch.uint8).cpu()

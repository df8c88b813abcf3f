"""Two trained models against diffusers. Without the hub the tests skip, unless FACEGEN_REQUIRE_HUB is set."""

import os

import numpy as np
import pytest

from diffusers_models import diffusers, sample, torch
from sampler_models import generate, start_noise
from test_library import import_package

hub = pytest.importorskip("huggingface_hub")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

UNET, DECODER = "google/ddpm-cifar10-32", "stabilityai/sd-vae-ft-ema"


def download(name):
    try:
        return hub.snapshot_download(name, allow_patterns=["*.json", "*.safetensors"])
    except OSError as error:
        if os.environ.get("FACEGEN_REQUIRE_HUB"):
            raise
        pytest.skip(f"{name} cannot be downloaded: {error}")


@pytest.fixture(scope="module")
def cifar():
    """diffusers' images of seed 0, with their channels last."""
    folder = download(UNET)
    network = diffusers.UNet2DModel.from_pretrained(folder).requires_grad_(False)
    scheduler = diffusers.DDIMScheduler.from_config(diffusers.DDPMScheduler.from_pretrained(folder).config)
    return (
        sample(scheduler, lambda x, time: network(x, time).sample, (3, 32, 32), count=1, steps=50)
        .permute(0, 2, 3, 1)
        .numpy()
    )


def test_the_cifar_unet_gives_diffusers_images(program, cifar, device):
    found = generate(program, UNET, "--sampler", "ddim", "--steps", 50, count=1, device=device, timeout=600)
    assert cifar.std() > 0.2
    assert np.abs(found - cifar).max() < 1e-3


def test_the_decoder_gives_diffusers_values(program, cifar, tmp_path, device):
    network = diffusers.AutoencoderKL.from_pretrained(download(DECODER)).requires_grad_(False)
    image = torch.nn.functional.interpolate(torch.from_numpy(cifar).permute(0, 3, 1, 2), scale_factor=2)
    latents = torch.cat(
        [network.encode(image).latent_dist.mean * 0.18215, torch.from_numpy(start_noise(0, [0], (4, 8, 8)))]
    )
    np.save(tmp_path / "z.npy", latents)
    found = generate(
        program, DECODER, "--latents", "z.npy", "--latent-scale", 0.18215, device=device, timeout=600
    )
    assert np.abs(found - network.decode(latents / 0.18215).sample.permute(0, 2, 3, 1).numpy()).max() < 3e-4


def test_python_opens_a_hub_name(program):
    download(UNET)
    generator = import_package().Generator(UNET, sampler="ddim", steps=2, devices="cpu")
    assert np.array_equal(
        generator.sample(1, dtype="float32"),
        generate(program, UNET, "--sampler", "ddim", "--steps", 2, count=1),
    )

#!/usr/bin/env python3
"""Prints REPORT.md's table of whole diffusion jobs beside the scripts that people run, on one GPU.

dit:   DiT-XL/2, guided DDPM and Stable Diffusion's decoder, against an eager TF32 script like its authors'.
cifar: the CIFAR-10 UNet and DDIM, against diffusers' DDIMPipeline as it comes.

The weights are seeded, and a rate leaves out start-up. Needs PyTorch and diffusers."""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import diffusers
import torch

from gpu_benchmark import PRECISIONS, ROOT, print_table, rounded
from peers import dit_sampling, evaluations

LIBRARY: Any = diffusers


@dataclass(frozen=True)
class Job:
    title: str
    words: list[object]  # facegen's options for the model and its sampler
    steps: int
    count: int
    peer: str
    peer_batch: int
    run_peer: Callable[[int], object]  # makes one batch in this many steps


def seeded_dit(name: str) -> Any:
    """Its noise points along the sample, as a trained network's does. With plain random weights the state
    would grow 150-fold over the steps. All blocks have the same embeddings, as in the published model."""
    width, depth, heads = evaluations.TRANSFORMERS[name]
    dit = LIBRARY.DiTTransformer2DModel(
        num_attention_heads=heads, attention_head_dim=width // heads, num_layers=depth, out_channels=8
    )
    for block in dit.transformer_blocks[1:]:
        block.norm1.emb.load_state_dict(dit.transformer_blocks[0].norm1.emb.state_dict())
    patches = dit.pos_embed.proj.weight.normal_(std=1 / 4).permute(0, 2, 3, 1).reshape(width, 16)
    dit.proj_out_2.weight.view(4, 8, width)[:, :4] = 2 * 16 / width * patches.T.reshape(4, 4, width)
    return dit


def dit_job(options: argparse.Namespace) -> Job:
    denoiser, decoder = options.folder / "dit", options.folder / "vae"
    with torch.device(options.torch_device):
        seeded_dit(options.dit).save_pretrained(denoiser)
        autoencoder = LIBRARY.AutoencoderKL(**evaluations.SD_VAE).eval()
        transformer = evaluations.Transformer(*evaluations.TRANSFORMERS[options.dit], outputs=8).eval()
    autoencoder.save_pretrained(decoder)

    def run_peer(steps: int) -> object:
        noise = torch.randn(options.dit_peer_batch, 4, 32, 32, device=options.torch_device)
        torch.backends.cuda.matmul.allow_tf32 = True
        images = dit_sampling.sample(transformer, lambda z: autoencoder.decode(z).sample, noise, steps)
        torch.backends.cuda.matmul.allow_tf32 = False
        return images

    return Job(
        f"`{options.dit}`, {options.dit_steps} guided steps and the decoder",
        ["--model", denoiser, "--decoder", decoder, "--preset", "dit"],
        options.dit_steps,
        options.dit_count,
        "Eager PyTorch, TF32",
        options.dit_peer_batch,
        run_peer,
    )


def cifar_job(options: argparse.Namespace) -> Job:
    folder = options.cifar_model or options.folder / "cifar"
    if not options.cifar_model:
        with torch.device(options.torch_device):
            unet = LIBRARY.UNet2DModel(**evaluations.DDPM_CIFAR)
        LIBRARY.DDIMPipeline(unet, LIBRARY.DDIMScheduler()).save_pretrained(folder)
    pipeline = LIBRARY.DDIMPipeline.from_pretrained(folder, use_safetensors=True).to(options.torch_device)
    pipeline.set_progress_bar_config(disable=True)
    return Job(
        f"The {'given' if options.cifar_model else 'seeded'} CIFAR UNet, {options.cifar_steps} DDIM steps",
        ["--model", folder, "--sampler", "ddim"],
        options.cifar_steps,
        options.cifar_count,
        "diffusers' `DDIMPipeline`",
        options.cifar_peer_batch,
        lambda steps: pipeline(batch_size=options.cifar_peer_batch, num_inference_steps=steps),
    )


JOBS = {"dit": dit_job, "cifar": cifar_job}


def facegen(options: argparse.Namespace, *words: object) -> Any:
    command = [options.program, *words, "--json", "--quiet", "--devices", options.device]
    return json.loads(subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout)


def evaluations_rate(job: Job, precision: str, options: argparse.Namespace) -> float:
    """Images a second if only the denoiser and the decoder took time.

    `bench` sustains one step in the middle of the schedule, and its layers' times divide that step."""
    words = [*job.words, "--precision", precision, "--timesteps", 500]
    result = facegen(options, "bench", *words, "--seconds", 0.5, "--check", 0)
    repeats = {"denoiser": job.steps, "decoder": 1}
    timed = sum(layer["seconds_per_image"] for layer in result["layers"])
    counted = sum(layer["seconds_per_image"] * repeats.get(layer["network"], 0) for layer in result["layers"])
    return float(result["device_images_per_second"] * timed / counted)


def rows(job: Job, options: argparse.Namespace) -> Iterator[list[str]]:
    job.run_peer(2)
    began = time.perf_counter()
    job.run_peer(job.steps)
    peer_rate = job.peer_batch / (time.perf_counter() - began)
    torch.cuda.empty_cache()
    yield [job.peer, str(job.peer_batch), rounded(peer_rate), "", "", "", ""]
    for precision, _, _ in PRECISIONS:
        words = [*job.words, "--precision", precision, "--steps", job.steps, "--count", job.count]
        result = facegen(options, "generate", *words, "-o", options.folder / "samples.npy")
        rate = result["images_per_second"]
        share = rate / evaluations_rate(job, precision, options)
        cells = [rounded(rate), f"**{rate / peer_rate:.2f}×**", f"{share:.0%}", str(result["images_remade"])]
        yield [f"facegen `{precision}`", str(job.count), *cells, f"{result['seconds']:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", default=list(JOBS), help=f"of {', '.join(JOBS)} (default: both)")
    add("--device", default="0", help="a GPU's number (default: 0), or cpu to try the script")
    add("--dit", choices=["dit-xl", "dit-b"], default="dit-xl", help="default: %(default)s")
    add("--cifar-model", type=Path, help="a pipeline's folder, in place of seeded weights")
    for name, steps, count, batch in (("dit", 250, 132, 32), ("cifar", 50, 3000, 512)):
        add(f"--{name}-steps", type=int, default=steps, help="default: %(default)s")
        add(f"--{name}-count", type=int, default=count, help="facegen's images (default: %(default)s)")
        add(f"--{name}-peer-batch", type=int, default=batch, help="the peer's images (default: %(default)s)")
    add("--folder", type=Path, help="keeps the models")
    add("--program", type=Path, default=ROOT / "build/facegen")
    options = parser.parse_args()
    if unknown := set(options.names) - set(JOBS):
        parser.error(f"unknown job {unknown.pop()}")
    options.torch_device = "cpu" if options.device == "cpu" else f"cuda:{options.device}"
    torch.set_grad_enabled(False)
    header = ["Images", "Images/s", "Ratio", "Of its evaluations' rate", "Made again", "Seconds in all"]
    with tempfile.TemporaryDirectory() as scratch:
        options.folder = options.folder or Path(scratch)
        options.folder.mkdir(parents=True, exist_ok=True)
        for name in options.names:
            torch.manual_seed(0)
            job = JOBS[name](options)
            print_table([job.title, *header], rows(job, options))


if __name__ == "__main__":
    main()

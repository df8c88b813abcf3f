"""Exports of well-known architectures, and two trained networks. They are in the folder of outside data."""

import importlib.util
import sys

import numpy as np
import pytest

from conftest import Program
from onnx_models import assert_close, generate, inspect, onnxruntime, runtime_output

EXPORTS = [
    "biggan-deep",
    "cgan",
    "fastgan",
    "progan",
    "sagan",
    "sngan",
    "sngan-any-batch",
    "stylegan2",
    "stylegan2-batch-2",
    "taesd",
    "vae",
    "vae-opset-23",
]
NOISY = "stylegan2-random-noise"


def check_export(program, path, device):
    latent, *label = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).get_inputs()
    batch = latent.shape[0] if isinstance(latent.shape[0], int) else 2
    latents = np.random.default_rng(1).normal(size=(2 * batch, *latent.shape[1:])).astype(np.float32)
    inputs, labels = {latent.name: latents}, None
    if label:
        labels = (np.arange(len(latents)) + 2) % 3
        one_hot = "float" in label[0].type
        inputs[label[0].name] = np.eye(label[0].shape[1], dtype=np.float32)[labels] if one_hot else labels
    expected = [
        runtime_output(path, **{name: values[first : first + batch] for name, values in inputs.items()})
        for first in (0, batch)
    ]
    assert_close(generate(program, path, latents, device=device, labels=labels), np.concatenate(expected))


@pytest.mark.parametrize("name", EXPORTS)
def test_export(program, shared, device, name):
    check_export(program, shared / f"generators/exports/{name}.onnx", device)


def test_export_with_random_noise_has_the_same_statistics(program, shared, device):
    path, count = shared / f"generators/exports/{NOISY}.onnx", 200
    onnxruntime.set_seed(0)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    latent = np.random.default_rng(1).normal(size=(1, inspect(program, path)["latent_size"])).astype("f")
    theirs = np.concatenate(
        [session.run(None, {session.get_inputs()[0].name: latent})[0] for _ in range(count)]
    )
    theirs = theirs.transpose(0, 2, 3, 1)
    ours = generate(program, path, latent.repeat(count, axis=0), device=device)
    standard_error = np.sqrt((ours.var(axis=0) + theirs.var(axis=0)) / count)
    assert (np.abs(ours.mean(axis=0) - theirs.mean(axis=0)) < 6 * standard_error).all()
    assert ours.std(axis=0).mean() == pytest.approx(theirs.std(axis=0).mean(), rel=0.05)


@pytest.mark.parametrize("name", [*EXPORTS, NOISY])
def test_bytes_do_not_depend_on_batch_threads_or_ranks(program, mpirun, shared, tmp_path, name):
    job = [
        "generate",
        "--model",
        shared / f"generators/exports/{name}.onnx",
        "--count",
        5,
        "--devices",
        "cpu",
    ]
    job += ["--dtype", "float32"]
    program(*job, "--batch", 5, "--threads", 1, "-o", "a.npy")
    program(*job, "--batch", 1, "--threads", 3, "-o", "b.npy")
    mpirun(2)(*job, "--batch", 2, "--threads", 2, "-o", "c.npy")
    assert len({(tmp_path / f"{letter}.npy").read_bytes() for letter in "abc"}) == 1


@pytest.mark.slow
@pytest.mark.parametrize("exporter", [[], ["--older-exporter"]], ids=["dynamo", "older"])
@pytest.mark.parametrize(
    "form",
    [
        "biggan-faces",
        "stylegan2-faces",
        "stylegan2-faces --per-image-weights",
        "stylegan2-faces --per-image-weights --batch 2",
    ],
)
def test_trained_network(program, shared, tmp_path, device, exporter, form):
    for module in ("torch", "safetensors", "onnxscript"):
        if not importlib.util.find_spec(module):
            pytest.skip(f"{module} is not installed")
    name, *options = form.split()
    export = Program([sys.executable, "-B", shared / "generators/export.py"], tmp_path)
    export(name, "model.onnx", *options, *exporter, timeout=600)
    check_export(program, tmp_path / "model.onnx", device)

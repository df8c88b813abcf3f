"""Samplers through the Python package, and so through the library: they give the program's bytes."""

import pickle
import re
import signal
import sys
import types
from pathlib import Path

import numpy as np
import pytest

from sampler_models import Denoiser, random_labels, save_decoder
from small_folders import autoencoder, save_network, save_pipeline
from test_library import import_package

facegen = import_package()

REPA = {"preset": "repa", "class_count": 6, "decoder": "decoder.onnx"}


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Denoiser(rows=7).save("net.onnx")
    Denoiser(seed=1).save("guide.onnx")
    save_decoder("decoder.onnx")
    save_pipeline(tmp_path / "pipeline")


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("pipeline", {"sampler": "ddim", "steps": 5, "eta": 0.5}),
        (
            "pipeline/unet",
            {"scheduler": "pipeline/scheduler/scheduler_config.json", "timesteps": (900, 400, 7)},
        ),
        ("net.onnx", REPA | {"sampler": "euler-maruyama", "guidance": 0, "guidance_interval": (0.2, 0.7)}),
        ("net.onnx", REPA | {"guide_model": "guide.onnx", "guidance_channels": 2, "label_order": "balanced"}),
        ("net.onnx", REPA | {"latent_scale": 0.5, "latent_shift": (1, 2, 3, -4)}),
        ("net.onnx", REPA | {"preset": "edm2", "churn": 5, "churn_interval": (0.1, 9), "churn_noise": 1.2}),
    ],
)
def test_each_setting_gives_the_program_s_images(program, model, settings, device):
    words = []
    for name, value in settings.items():
        option = "classes" if name == "class_count" else name.replace("_", "-")
        words.append(f"--{option}={','.join(map(str, np.atleast_1d(value)))}")
    program(
        "generate",
        "--model",
        model,
        *words,
        "--devices",
        device,
        "--seed",
        4,
        "--first",
        3,
        "--count",
        9,
        "-o",
        "a.npz",
    )
    generator = pickle.loads(pickle.dumps(facegen.Generator(model, devices=device, **settings)))
    images = generator.sample(9, seed=4, first=3)
    with np.load("a.npz") as saved:
        assert np.array_equal(images, saved["arr_0"])
        assert np.array_equal(images.labels, saved.get("arr_1"))
    assert np.array_equal(generator(generator.latents(9, 4, 3), seed=4, first=3), images)


def test_settings_and_labels_can_be_read():
    generator = facegen.Generator("net.onnx", devices="cpu", steps=3, **REPA)
    assert (
        generator.sampling.items()
        >= {"sampler": "euler", "steps": 3, "guidance": 1.5, "label-order": "random"}.items()
    )
    assert np.array_equal(generator.labels(20, seed=8, first=5), random_labels(8, range(5, 25), 6))
    assert np.array_equal(generator.sample(seeds=[70, 2], seed=1).labels, random_labels(1, [70, 2], 6))
    labels = generator.labels(4)
    assert np.array_equal(generator.sample(4, labels=labels), generator.sample(4))
    assert not np.array_equal(generator.sample(4, labels=(labels + 1) % 6), generator.sample(4))
    assert facegen.Generator(devices="cpu").sampling == {}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sampler": "lms"}, "--sampler: found 'lms'"),
        ({"steps": 0}, "steps: found 0"),
        ({"steps": 10001}, "--steps: found 10001"),
        ({"eta": -1, "sampler": "ddim"}, "--eta: found -1"),
        ({"timesteps": [1.0, np.nan]}, "timesteps: found nan"),
        ({"timesteps": np.linspace(1, 0.1, 1025)}, "expected at most 1024"),
        ({"guidance": (1, 2)}, "guidance: found 2 numbers"),
        ({"guidance_interval": (0.7, 0)}, "the lower first"),
        ({"churn": 1, "churn_noise": 0}, "churn_noise: found 0"),
        ({"latent_scale": []}, "found no numbers"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(facegen.InputError, match=message):
        facegen.Generator("net.onnx", **REPA | settings)


@pytest.mark.parametrize("takes_text", [False, True])
def test_a_hub_name_is_downloaded_unless_its_index_is_refused(tmp_path, monkeypatch, takes_text):
    repository, snapshot = tmp_path / "hub/models--a--b", tmp_path / "hub/models--a--b/snapshots/0"
    if takes_text:
        (tmp_path / "pipeline/model_index.json").write_text(
            '{"_class_name": "Sd", "text_encoder": ["t", "C"]}'
        )

    def snapshot_download(name, allow_patterns, local_files_only=False):
        if local_files_only:
            raise FileNotFoundError(name)
        for path in (path for pattern in allow_patterns for path in Path("pipeline").rglob(pattern)):
            copy = snapshot / path.relative_to("pipeline")
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(path.read_bytes())
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs/main").write_text("0")
        return snapshot

    hub = types.SimpleNamespace(__spec__=sys.__spec__, snapshot_download=snapshot_download)
    monkeypatch.setitem(sys.modules, "huggingface_hub", hub)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    if takes_text:
        with pytest.raises(facegen.InputError, match="text-to-image"):
            facegen.Generator("a/b")
        assert not list(snapshot.rglob("*.safetensors"))
    else:
        assert facegen.Generator("a/b").image_shape == (4, 4, 3)


def test_an_unknown_keyword_is_a_type_error():
    with pytest.raises(TypeError, match="'step'"):
        facegen.Generator("pipeline", step=5)


def test_latents_are_neither_made_bytes_nor_decoded_while_scaled(tmp_path):
    with pytest.raises(facegen.InputError, match="expected --decoder"):
        facegen.Generator("guide.onnx", preset="edm", devices="cpu").sample(1)
    save_network(tmp_path / "vae", *autoencoder())
    decoder = facegen.Generator("vae", devices="cpu")
    latents = decoder.latents(4)
    with pytest.raises(facegen.InputError, match=r"--latent-scale 0\.18215"):
        decoder(latents)
    scaling = facegen.Generator("vae", devices="cpu", latent_scale=0.25)
    assert np.allclose(decoder(4 * latents, dtype="float32"), scaling(latents, dtype="float32"), atol=1e-5)
    with pytest.raises(facegen.InputError, match="is a folder"):
        decoder.save("copy.onnx")


def test_ctrl_c_ends_a_trajectory_and_the_generator_goes_on():
    Denoiser((3, 512, 512)).save("slow.onnx")
    generator = facegen.Generator("slow.onnx", preset="sit", steps=10000, devices="cpu", batch=1)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(2):
            out = np.full((1, 512, 512, 3), np.nan, np.float32)
            signal.setitimer(signal.ITIMER_REAL, 0.5)
            with pytest.raises(KeyboardInterrupt):
                generator.sample(1, out=out)
            assert np.isnan(out).all()  # the image was not finished first
    finally:
        signal.signal(signal.SIGALRM, previous)


def test_progress_moves_within_each_trajectory(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    monkeypatch.setattr("facegen._progress.QUIET_SECONDS", 0)
    monkeypatch.setattr("facegen._progress.REDRAW_SECONDS", 0.005)
    Denoiser((3, 48, 48)).save("slow.onnx")
    generator = facegen.Generator("slow.onnx", preset="sit", steps=1000, devices="cpu", batch=1, threads=1)
    for _ in range(2):  # the second call starts from nothing too
        generator.sample(1)
        shares = [int(share) for share in re.findall(r"\((\d+)%\)", capsys.readouterr().err)]
        assert shares == sorted(shares) and 0 < shares[len(shares) // 2] < shares[-1] == 100

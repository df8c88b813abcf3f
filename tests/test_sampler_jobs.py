"""A sampler in a job: the same bytes however the work is cut, labels, the manifest, signals and refusals."""

import json
import os
import signal
import time

import numpy as np
import pytest

from sampler_models import Denoiser, generate, random_labels, save_decoder, save_graph
from waiting import running, wait_until

STOCHASTIC = [
    "--model",
    "net.onnx",
    "--preset",
    "dit",
    "--classes",
    6,
    "--decoder",
    "decoder.onnx",
    "--seed",
    9,
]


@pytest.fixture(autouse=True)
def models(tmp_path):
    Denoiser(outputs=8, rows=7, frequency=0.01).save(tmp_path / "net.onnx")
    Denoiser().save(tmp_path / "plain.onnx")
    save_decoder(tmp_path / "decoder.onnx")


def joined(folder):
    return np.concatenate([np.load(path) for path in sorted(folder.glob("*.npy"))])


def sample(run, *words, device="cpu"):
    run("generate", *STOCHASTIC, "--steps", 12, "--dtype", "float32", "--devices", device, *words)


def test_an_image_does_not_depend_on_the_batch_threads_shards_or_its_neighbours(program, tmp_path, device):
    sample(program, "--count", 23, "-o", "all.npy", device=device)
    expected = np.load(tmp_path / "all.npy")
    assert len({image.tobytes() for image in expected}) == 23
    for number, words in enumerate([["--batch", 1, "--threads", 1], ["--batch", 5, "--threads", 3]]):
        sample(program, "--count", 23, "--shard-size", 7, *words, "-o", f"{number}/%d.npy", device=device)
        assert np.array_equal(joined(tmp_path / str(number)), expected)
    sample(program, "--indices", "20,3", "-o", "two.npy", device=device)
    assert np.array_equal(np.load(tmp_path / "two.npy"), expected[[20, 3]])


def test_saved_latents_give_the_same_images(program, tmp_path):
    sample(program, "--count", 4, "--save-latents", "z.npy", "-o", "a.npy")
    sample(program, "--latents", "z.npy", "-o", "b.npy")
    assert np.array_equal(np.load(tmp_path / "a.npy"), np.load(tmp_path / "b.npy"))


@pytest.mark.parametrize("writer", ["root", "ranks"])
def test_ranks_make_the_same_bytes(program, mpirun, tmp_path, writer):
    sample(program, "--count", 23, "-o", "all.npy")
    sample(mpirun(3), "--count", 23, "--batch", 2, "--shard-size", 3, "--write", writer, "-o", "out/%d.npy")
    assert np.array_equal(joined(tmp_path / "out"), np.load(tmp_path / "all.npy"))


def test_a_killed_job_resumes_to_the_same_bytes(program, tmp_path):
    words = ["generate", *STOCHASTIC, "--dtype", "float32", "--devices", "cpu", "--count", 200]
    sharded = [*words, "--shard-size", 10, "--resume", "-o", "out/%03d.npy"]
    with running(program.start(*sharded, "--batch", 1, "--threads", 1)) as job:
        wait_until(lambda: len(list(tmp_path.glob("out/*.npy"))) >= 2)
        os.killpg(job.pid, signal.SIGKILL)
    assert json.loads(program(*sharded, "--json").stdout)["images"] > 0
    program(*words, "-o", "all.npy")
    assert np.array_equal(joined(tmp_path / "out"), np.load(tmp_path / "all.npy"))


@pytest.mark.parametrize(
    "change",
    [
        ["--steps", 13],
        ["--sampler", "ddim"],
        ["--guidance", 2],
        ["--guidance-interval", "0,500"],
        ["--guidance-channels", 2],
        ["--guide-model", "other.onnx"],
        ["--label-order", "balanced"],
        ["--decoder", "other-decoder.onnx"],
        ["--latent-scale", "1,2,3,4"],
        ["--latent-shift", 0.5],
        ["--scheduler", "scheduler.json"],
    ],
    ids=lambda change: change[0],
)
def test_resuming_names_a_setting_that_changed(program, tmp_path, change):
    Denoiser(outputs=8, seed=1).save(tmp_path / "other.onnx")
    save_decoder(tmp_path / "other-decoder.onnx", seed=2)
    (tmp_path / "scheduler.json").write_text('{"_class_name": "DDPMScheduler"}')
    words = [
        "generate",
        *STOCHASTIC,
        "--steps",
        12,
        "--devices",
        "cpu",
        "--shard-size",
        2,
        "--resume",
        "-o",
        "out/%d.npz",
    ]
    program(*words, "--count", 2)
    assert f"sampler.{change[0][2:]}" in program.fails(*words, "--count", 4, *change)


@pytest.mark.parametrize("source", ["--seeds", "--latents"])
def test_resuming_names_a_changed_seed_that_draws_only_labels(program, tmp_path, source):
    words = ["generate", "--model", "net.onnx", "--preset", "dit", "--classes", 6]
    words += ["--sampler", "ddim", "--steps", 2, "--dtype", "float32"]
    program(*words, "--count", 4, "--save-latents", "latents.npy", "-o", "all.npy")
    words += [source, "0-3" if source == "--seeds" else "latents.npy"]
    words += ["--shard-size", 2, "--resume", "-o", "out/%d.npz"]
    program(*words, "--seed", 1)
    max(tmp_path.glob("out/*.npz")).unlink()
    assert "seed" in program.fails(*words, "--seed", 2)
    assert json.loads(program(*words, "--seed", 1, "--json").stdout)["images"] == 2


@pytest.mark.parametrize("order", ["balanced", "random"])
def test_the_null_class_is_never_sampled(program, tmp_path, order):
    program(
        "generate",
        *STOCHASTIC,
        "--steps",
        1,
        "--label-order",
        order,
        "--first",
        2**32 - 9,
        "--count",
        300,
        "-o",
        "a.npz",
    )
    labels, indices = np.load(tmp_path / "a.npz")["arr_1"], range(2**32 - 9, 2**32 + 291)
    assert set(labels) == set(range(6))
    assert np.array_equal(
        labels, random_labels(9, indices, 6) if order == "random" else np.array(indices) % 6
    )


def test_memory_does_not_grow_with_the_steps(program):
    def peak_kilobytes(steps):
        words = [
            "--preset",
            "repa",
            "--guidance",
            1,
            "--steps",
            steps,
            "--count",
            2,
            "--devices",
            "cpu",
            "--discard",
        ]
        with program.start("generate", "--model", "large.onnx", "--dtype", "float32", *words, "-q") as job:
            _, status, usage = os.wait4(job.pid, 0)
        assert status == 0
        return usage.ru_maxrss

    Denoiser((3, 128, 128)).save(program.folder / "large.onnx")
    assert peak_kilobytes(400) < peak_kilobytes(4) + 8000  # 400 states would take 150 MB


def test_sigterm_ends_a_job_in_the_middle_of_a_trajectory(program, tmp_path, device):
    Denoiser((3, 1024, 1024)).save(tmp_path / "slow.onnx")
    words = [
        "--preset",
        "sit",
        "--steps",
        10000,
        "--count",
        64,
        "--devices",
        device,
        "--verbose",
        "-o",
        "a.npy",
    ]
    with running(program.start("generate", "--model", "slow.onnx", *words)) as job:
        wait_until(lambda: list(tmp_path.glob(".*facegen*")) or job.stderr.readline())
        time.sleep(1.5)
        job.send_signal(signal.SIGTERM)
        assert job.wait(10) == 75
    assert not (tmp_path / "a.npy").exists()


def test_a_value_that_is_not_finite_names_its_image_and_step(program, tmp_path, device):
    node = pytest.importorskip("onnx").helper.make_node
    nodes = [
        node("Add", ["t", "offset"], ["moved"]),
        node("Sqrt", ["moved"], ["root"]),
        node("Mul", ["x", "root"], ["v"]),
    ]
    inputs = {"x": (np.float32, [3, 4, 4]), "t": (np.float32, [1, 1, 1]), "offset": (np.float32, [1, 1, 1])}
    save_graph(tmp_path / "root.onnx", nodes, inputs, {})
    np.save(tmp_path / "offsets.npy", np.float32([0] * 70 + [-0.55] + [0] * 200))
    words = [
        "--preset",
        "repa",
        "--guidance",
        1,
        "--steps",
        10,
        "--input",
        "offset=offsets.npy",
        "--devices",
        device,
    ]
    assert "image 70 holds NaN or infinity at step 6" in program.fails(
        "generate", "--model", "root.onnx", *words, "-o", "a.npy"
    )


def test_latents_do_not_become_bytes_unasked(program):
    words = ["--preset", "edm", "--steps", 2]
    assert "expected --decoder" in program.fails(
        "generate", "--model", "plain.onnx", *words, "--count", 1, "-o", "a.png"
    )
    assert generate(program, "plain.onnx", *words).shape == (2, 4, 6, 4)


@pytest.mark.parametrize(
    ("model", "words", "message"),
    [
        ("plain", "--steps 5", "--steps needs a diffusion model"),
        ("decoder", "--preset edm", "depends on no time"),
        ("plain", "--preset ddpm", "--preset: found 'ddpm' (expected dit|sit|repa|edm|edm2)"),
        ("plain", "--preset edm --sampler lms", "--sampler: found 'lms'"),
        ("plain", "--preset edm --sampler euler-maruyama", "needs a flow model"),
        ("plain", "--preset edm --eta 0.5", "--eta needs --sampler ddim"),
        ("plain", "--preset edm --sampler ddim --eta 2", "--eta: found 2"),
        ("plain", "--preset edm --steps 3 --timesteps 2,1", "--timesteps cannot be used with --steps"),
        ("plain", "--preset edm --timesteps 1,2", "--timesteps: found 1"),
        ("plain", "--preset sit --timesteps 0,1", "--timesteps: found 1"),
        ("plain", "--preset repa --timesteps 800,600", "--timesteps: found 800"),
        ("plain", "--preset edm --timesteps 1,,2", "--timesteps: found '1,,2'"),
        ("net", "--preset dit --timesteps 1000,5", "expected a whole number from 0 to 999"),
        ("net", "--preset dit --steps 1001", "expected them to fall"),
        ("plain", "--preset dit --guidance 1", "the sampler takes a learned variance"),
        ("plain", "--preset repa", "has no label, which guidance of 1.5 needs"),
        ("net", "--preset dit", "say with --classes N"),
        ("net", "--preset dit --classes 7", "has no null class"),
        ("net", "--preset dit --classes 8", "--classes: found 8, but net.onnx has 7"),
        ("net", "--preset dit --classes 6 --guidance nan", "--guidance: found nan"),
        ("net", "--preset dit --classes 6 --guidance-interval 0.1,0.7", "holds none of the steps' times"),
        ("net", "--preset dit --classes 6 --guidance-channels 5", "expected 1 to the sample's 4"),
        ("net", "--preset dit --classes 6 --guide-model plain.onnx", "learned variance"),
        ("net", "--preset edm --classes 6 --guidance 2 --guide-model plain.onnx", "expected the model's 8"),
        ("plain", "--preset edm --guide-model plain.onnx", "--guide-model needs --guidance"),
        ("plain", "--preset edm --label-order random", "the model takes no labels"),
        ("net", "--preset edm --classes 6 --label-order sorted", "--label-order: found 'sorted'"),
        ("plain", "--preset edm --latent-scale 2", "--latent-scale needs --decoder"),
        ("plain", "--preset edm --decoder decoder.onnx", "expected --latent-scale"),
        ("plain", "--preset edm --decoder decoder.onnx --latent-scale 0", "scale cannot be 0"),
        ("plain", "--preset edm --decoder decoder.onnx --latent-scale 1,2", "one for each of 4 channels"),
        ("plain", "--preset edm2 --decoder plain.onnx", "has inputs beside the latent"),
        ("whole", "--preset edm", "takes only whole times"),
        ("wide", "--preset edm", "expected the same C,H,W, or twice the channels"),
        ("deep", "--preset edm", "are latents (expected --decoder)"),
        ("deep", "--preset edm2 --decoder decoder.onnx", "does not fit input 'z'"),
    ],
)
def test_refusals(program, tmp_path, model, words, message):
    Denoiser().save(tmp_path / "whole.onnx", time_type=np.int64)
    Denoiser(outputs=5).save(tmp_path / "wide.onnx")
    Denoiser((16, 2, 2)).save(tmp_path / "deep.onnx")
    assert message in program.fails("inspect", f"{model}.onnx", *words.split())

"""Seeded latents, the options that choose and bend them, and labels."""

import math

import numpy as np
import pytest

from seeded_latents import seeded_latents
from small_models import read_picture, read_tar, save_model

DISTRIBUTIONS = ["uniform", "normal", "truncated"]


@pytest.fixture
def small(tmp_path):
    return save_model(tmp_path / "small.onnx", latent_size=7)


@pytest.fixture
def conditional(tmp_path):
    return save_model(tmp_path / "conditional.onnx", classes=5)


@pytest.fixture
def run(program, tmp_path):
    """Returns the latents, the float32 images and the labels."""

    def generate(*arguments):
        program(*arguments, "--dtype", "float32", "-o", "run.npz", "--save-latents", "used.npy")
        with np.load(tmp_path / "run.npz") as arrays:
            return np.load(tmp_path / "used.npy"), arrays["arr_0"], arrays.get("arr_1")

    return generate


def test_known_answers(run):
    assert (
        run("generate", "--count", 1)[0][0, :3].tolist()
        == np.float32([-0.2019071, 0.7610404, 0.4714256]).tolist()
    )
    normal = run("generate", "--seed", 42, "--indices", 777, "--distribution", "normal")[0]
    assert normal[0, -3:].tolist() == np.float32([0.36924946, -0.5757647, 0.5226726]).tolist()


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize(("seed", "first"), [(0, 0), (2**64 - 1, 2**32 - 500), (2**40 + 3, 2**62)])
def test_latents_follow_the_definition(run, small, distribution, seed, first):
    latents = run(*small, "--seed", seed, "--first", first, "--count", 1000, "--distribution", distribution)[
        0
    ]
    assert latents.tobytes() == seeded_latents(seed, range(first, first + 1000), 7, distribution).tobytes()


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_distribution(run, small, distribution):
    latents = run(*small, "--count", 20000, "--distribution", distribution)[0]
    values = np.sort(latents.ravel()).astype(float)
    mass = math.erf(2**0.5) if distribution == "truncated" else 1
    shares = (
        1 + (values if distribution == "uniform" else np.vectorize(math.erf)(values / 2**0.5) / mass)
    ) / 2
    kolmogorov = np.abs(shares - (np.arange(values.size) + 0.5) / values.size).max() * values.size**0.5
    assert kolmogorov < 1.95  # one in a thousand true samples lies above
    neighbours = np.corrcoef(np.hstack([latents[1:], latents[:-1]]).T) - np.eye(14)
    assert np.abs(neighbours).max() < 4 / len(latents) ** 0.5


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_image_777_alone_and_from_saved_latents(run, small, tmp_path, device, distribution):
    """A CPU takes long for 800 faces, so there only the small model starts at image 0."""
    for model, first in [(small, 0), (["generate"], 760 if device == "cpu" else 0)]:
        plain = [*model, "--devices", device]
        seeded = [*plain, "--seed", 5, "--distribution", distribution, "--truncate", 0.7]
        latents, images, _ = run(*seeded, "--first", first, "--count", 780 - first)
        np.testing.assert_array_equal(run(*seeded, "--first", 777, "--count", 1)[1], images[[-3]])
        np.testing.assert_array_equal(
            run(*seeded, "--indices", "777,770-771,777")[1], images[[-3, -10, -9, -3]]
        )
        np.save(tmp_path / "saved.npy", latents)
        np.testing.assert_array_equal(run(*plain, "--latents", "saved.npy")[1], images)


def test_truncation_scales(run, small):
    scaled = run(*small, "--count", 9, "--truncate", 0.7)[0]
    np.testing.assert_array_equal(scaled, seeded_latents(0, range(9), 7, "normal") * np.float32(0.7))


def test_walks_meet_their_ends_and_fill_a_row_each(run, small, tmp_path):
    ends, pictures, _ = run(*small, "--indices", "4,9,2")
    latents, images, _ = run(
        *small, "--indices", "4,9,2", "--interpolate", 5, "--batch", 3, "-o", "walks.png"
    )
    np.testing.assert_allclose(
        latents.reshape(2, 5, 7), np.linspace(ends[:-1], ends[1:], 5, axis=1), atol=1e-6
    )
    np.testing.assert_array_equal(images[[0, 4, 5, 9]], pictures[[0, 1, 1, 2]])
    assert read_picture(tmp_path / "walks.png").shape == (2 * 6, 5 * 10, 3)


def test_spherical_walks_turn_evenly_in_the_plane_of_their_ends(run, small, tmp_path):
    ends = np.random.default_rng(0).normal(size=(2, 7))
    ends = np.float32(3 * ends / np.linalg.norm(ends, axis=1, keepdims=True))
    np.save(tmp_path / "z.npy", [*ends, ends[1] * 2, ends[1] * 0])
    walks = run(*small, "--latents", "z.npy", "--interpolate", 9, "--interpolation", "spherical")[0]
    np.testing.assert_array_equal(walks[[0, 8]], ends)
    np.testing.assert_allclose(np.linalg.norm(walks[:9], axis=1), 3, rtol=1e-6)
    angles = np.arccos(np.sum(walks[:8] * walks[1:9], axis=1) / 9)
    np.testing.assert_allclose(angles, np.arccos(ends[0] @ ends[1] / 9) / 8, rtol=1e-4)
    # Latents on one line through 0 have no arc between them.
    scales = np.concatenate([np.linspace(1, 2, 9), np.linspace(2, 0, 9)])
    np.testing.assert_allclose(walks[9:], np.outer(scales, ends[1]), rtol=1e-6)


@pytest.mark.parametrize("interpolation", ["linear", "spherical"])
def test_a_loop_closes_and_repeats_no_frame(run, small, interpolation):
    walk = [*small, "--interpolation", interpolation, "--batch", 5]
    loop = run(*walk, "--indices", "4,9,2", "--interpolate", 4, "--loop")[0]
    open_walks = run(*walk, "--indices", "4,9,2,4", "--interpolate", 5)[0].reshape(3, 5, 7)
    np.testing.assert_array_equal(loop, open_walks[:, :4].reshape(12, 7))
    assert len(np.unique(loop, axis=0)) == 12


@pytest.mark.parametrize("size", [7, 700])
def test_seeds_give_numpys_latents_and_name_the_pngs(run, tmp_path, size):
    seeds = [85, 0, *range(5, 85), *range(86, 300), 2**32 - 1]
    model = save_model(tmp_path / "model.onnx", latent_size=size, classes=5)
    latents, _, labels = run(*model, "--seeds", f"85,0,5-84,86-299,{2**32 - 1}", "-o", "a.tar")
    expected = np.float32([np.random.RandomState(seed).randn(size) for seed in seeds])
    assert latents.tobytes() == expected.tobytes()
    assert labels.tolist() == [seed % 5 for seed in seeds]
    assert [int(name[:-4]) for name in read_tar(tmp_path / "a.tar") if name.endswith(".png")] == seeds


def test_every_class_repeats_each_latent(run, conditional):
    latents, images, labels = run(*conditional, "--indices", "7,3", "--every-class", "--batch", 3)
    assert labels.tolist() == [0, 1, 2, 3, 4] * 2
    alone, pictures, _ = run(*conditional, "--indices", "7,3", "--label", 2)
    np.testing.assert_array_equal(latents, np.repeat(alone, 5, axis=0))
    np.testing.assert_array_equal(images[2::5], pictures)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"--seeds {2**32}", "NumPy's seeds end at"),
        ("--seeds 3-1", "--seeds: found '3-1'"),
        ("--seeds 1 --count 2", "--count cannot be used with --seeds"),
        ("--seeds 1 --seed 2", "--seed cannot be used with --seeds"),
        ("--count 2 --loop", "--loop needs --interpolate"),
        ("--count 2 --every-class", "--every-class: the model takes no labels"),
        ("--latents - --labels -", "only one input file"),
        ("--count 2 --input psi", "expected NAME=VALUE"),
        ("--count 2 --input psi=nan", "expected NAME=VALUE"),
        ("--count 2 --input psi=1", "psi"),
        ("--count 2 --latent-shape 4,0", "expected C,H,W"),
    ],
)
def test_options_that_make_no_sense(program, small, line, cause):
    assert cause in program.fails(*small, *line.split(), "--discard")


@pytest.mark.parametrize(
    ("first", "second", "setting"),
    [
        ("--seeds 0-3", "--seeds 1-4", "seeds"),
        ("--seeds 0-3", "--indices 0-3", "seed"),
        ("--count 4", "--count 4 --distribution truncated", "distribution"),
        ("--count 2 --interpolate 4", "--count 2 --interpolate 4 --interpolation spherical", "interpolation"),
        ("--count 3 --interpolate 2", "--count 2 --interpolate 2 --loop", "loop"),
    ],
)
def test_resuming_refuses_other_latents(program, small, first, second, setting):
    shards = [*small, "--shard-size", 2, "--resume", "-o", "a%d.npy"]
    program(*shards, *first.split())
    assert setting in program.fails(*shards, *second.split())


@pytest.mark.parametrize("indices", ["", "1,,2", "5-3", "1-", "-1", "1.5", "9" * 20, f"0-{2**41}"])
def test_bad_indices(program, small, indices):
    assert any(
        word in program.fails(*small, "--indices", indices, "--discard") for word in ["--indices", "limit"]
    )


def test_one_latent_makes_no_walk(program, small):
    assert "--interpolate" in program.fails(*small, "--count", 1, "--interpolate", 4, "--discard")


def test_labels_follow_the_index_unless_given(run, conditional, tmp_path):
    _, images, labels = run(*conditional, "--first", 3, "--count", 4, "-o", "a.tar")
    assert labels.tolist() == [3, 4, 0, 1] and read_tar(tmp_path / "a.tar")["000000004.cls"] == b"4"
    _, all_fours, labels = run(*conditional, "--first", 3, "--count", 4, "--label", 4)
    assert labels.tolist() == [4] * 4
    assert [np.array_equal(a, b) for a, b in zip(images, all_fours, strict=True)] == [
        False,
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(
    "text", ["2\n0\n4\n", "2 0 4", "2,0,4\n", "label\r\n2\r\n0\r\n4\r\n", ",0\n0,2\n1,0\n2,4\n", None]
)
def test_label_files(run, conditional, tmp_path, text):
    with open(tmp_path / "labels", "wb") as file:
        if text:
            file.write(text.encode())
        else:
            np.save(file, np.int64([2, 0, 4]))
    assert run(*conditional, "--labels", "labels", "--count", 3)[2].tolist() == [2, 0, 4]
    np.save(tmp_path / "z.npy", np.zeros((3, 8)))
    assert run(*conditional, "--labels", "labels", "--latents", "z.npy", "--indices", "2,1")[2].tolist() == [
        4,
        0,
    ]


def test_bad_labels(program, conditional, small, tmp_path):
    for text, cause in [
        ("1\n5\n", "row 2: found the index 5"),
        ("1\n0.5\n", "index 0.5"),
        ("1\n2\n3\n", "holds 3 labels"),
    ]:
        (tmp_path / "labels").write_text(text)
        assert cause in program.fails(*conditional, "--count", 2, "--labels", "labels", "--discard")
    assert "0 to 4" in program.fails(*conditional, "--count", 2, "--label", 5, "--discard")
    assert "takes no labels" in program.fails(*small, "--count", 2, "--label", 0, "--discard")

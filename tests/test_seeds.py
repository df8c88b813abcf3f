"""Seeded latents, the options that choose and bend them, and labels."""

import math

import numpy as np
import pytest

from seeded_latents import seeded_latents
from small_models import read_picture, read_tar, save_model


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


@pytest.mark.parametrize("distribution", ["uniform", "normal"])
@pytest.mark.parametrize(("seed", "first"), [(0, 0), (2**64 - 1, 2**32 - 500), (2**40 + 3, 2**62)])
def test_latents_follow_the_definition(run, small, distribution, seed, first):
    latents = run(*small, "--seed", seed, "--first", first, "--count", 1000, "--distribution", distribution)[
        0
    ]
    assert latents.tobytes() == seeded_latents(seed, range(first, first + 1000), 7, distribution).tobytes()


@pytest.mark.parametrize("distribution", ["uniform", "normal"])
def test_distribution(run, small, distribution):
    latents = run(*small, "--count", 20000, "--distribution", distribution)[0]
    values = np.sort(latents.ravel()).astype(float)
    shares = (1 + (values if distribution == "uniform" else np.vectorize(math.erf)(values / 2**0.5))) / 2
    kolmogorov = np.abs(shares - (np.arange(values.size) + 0.5) / values.size).max() * values.size**0.5
    assert kolmogorov < 1.95  # one in a thousand true samples lies above
    neighbours = np.corrcoef(np.hstack([latents[1:], latents[:-1]]).T) - np.eye(14)
    assert np.abs(neighbours).max() < 4 / len(latents) ** 0.5


@pytest.mark.parametrize("distribution", ["uniform", "normal"])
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
    assert run(*conditional, "--labels", "labels")[2].tolist() == [2, 0, 4]
    np.save(tmp_path / "z.npy", np.zeros((3, 8)))
    assert run(*conditional, "--labels", "labels", "--latents", "z.npy", "--indices", "2,1")[2].tolist() == [
        4,
        0,
    ]


def test_bad_labels(program, conditional, small, tmp_path):
    for text, cause in [
        ("1\n5\n", "label 2: found 5"),
        ("1\n0.5\n", "found 0.5"),
        ("1\n2\n3\n", "holds 3 labels"),
    ]:
        (tmp_path / "labels").write_text(text)
        assert cause in program.fails(*conditional, "--count", 2, "--labels", "labels", "--discard")
    assert "0 to 4" in program.fails(*conditional, "--count", 2, "--label", 5, "--discard")
    assert "takes no labels" in program.fails(*small, "--count", 2, "--label", 0, "--discard")

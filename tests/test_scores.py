"""facegen score: each score against its definition, the files of statistics, and what is refused."""

import sys

import numpy as np
import pytest

import feature_networks as definitions
from conftest import Program
from feature_networks import (
    ALL_METRICS,
    numbers,
    random_images,
    run_network,
    save_features,
    scores_of,
    to_nine_digits,
)
from test_library import sanitizers

SCORE = ["score", "a.npy", "b.npy", "--features", "f.onnx"]
SAMPLES, REFERENCE = random_images(300, 1), random_images(211, 2, (10, 12, 3), top=230)


@pytest.fixture(autouse=True)
def network(tmp_path):
    np.save(tmp_path / "a.npy", SAMPLES)
    np.save(tmp_path / "b.npy", REFERENCE)
    return save_features(tmp_path / "f.onnx")


def score_rows(program, a, b, metrics="fid"):
    np.save(program.folder / "x.npy", np.float32(a))
    np.save(program.folder / "y.npy", np.float32(b))
    return numbers(scores_of(program, "score", "x.npy", "y.npy", "--metrics", metrics))


def rows(seed, count, size, shift=0.0):
    return np.float64(np.float32(np.random.default_rng(seed).normal(shift, size=(count, size))))


def test_every_score_follows_its_definition(program, network, device):
    (a, spatial_a, logits), (b, spatial_b, _) = (run_network(network, x) for x in (SAMPLES, REFERENCE))
    scores = scores_of(program, *SCORE, "--metrics", ALL_METRICS, "--devices", device, "--precision", "fp32")
    expected = {
        "fid": definitions.fid(a, b),
        "sfid": definitions.fid(spatial_a, spatial_b),
        "is": definitions.inception_score(logits),
        "kid": definitions.kid(a, b),
        "precision": definitions.share_inside(a, b),
        "recall": definitions.share_inside(b, a),
    }
    assert numbers(scores) == pytest.approx(expected, rel=1e-4)
    assert (scores["count"], scores["reference_count"], scores["network"]) == (300, 211, "f.onnx")


@pytest.mark.parametrize("counts", [(2, 2), (5, 300), (40, 50), (64, 65), (65, 700)])
def test_fid_keeps_its_digits_with_fewer_images_than_features(program, counts):
    scales = np.logspace(-4, 1, 64)
    a, b = (np.float64(np.float32(rows(count + i, count, 64, 3) * scales)) for i, count in enumerate(counts))
    a[:, 5] = b[:, 5] = 0
    assert score_rows(program, a, b) == to_nine_digits({"fid": definitions.fid(a, b)})
    assert score_rows(program, a, a[::-1]) == {"fid": 0}


def test_images_that_are_all_alike(program):
    a, b = np.full((9, 4), 0.1), np.full((7, 4), 0.6)
    assert score_rows(program, a, b, "fid,recall") == pytest.approx({"fid": 1, "recall": 0})
    assert score_rows(program, a, a, "fid,precision") == {"fid": 0, "precision": 1}


def test_pairs_across_tiles(program):
    a, b = rows(1, 2100, 6), rows(2, 1030, 6, 0.5)
    a[1000:1010] = b[:10]
    expected = {
        "kid": definitions.kid(a, b),
        "precision": definitions.share_inside(a, b),
        "recall": definitions.share_inside(b, a),
    }
    assert score_rows(program, a, b, "kid,precision,recall") == to_nine_digits(expected)


def test_no_score_depends_on_the_order_of_the_images(program, tmp_path, network):
    """The images are of 7 kinds, and enough for two groups."""
    images = random_images(7, 3)[np.arange(7000) // 1000]
    results = []
    for order in np.arange(7000), np.random.default_rng(0).permutation(7000):
        np.save(tmp_path / "a.npy", images[order])
        results.append(scores_of(program, *SCORE, "--metrics", "fid,is,kid"))
    assert numbers(results[0]) == to_nine_digits(results[1])
    (a, _, logits), b = run_network(network, images), run_network(network, REFERENCE)[0]
    assert results[0]["is"] == pytest.approx(definitions.inception_score(logits), rel=0.01)
    assert results[0]["kid"] == pytest.approx(definitions.kid(a[::5], b), rel=0.05)


@pytest.mark.parametrize(("ranks", "batch"), [(2, 1), (3, 37), (8, 500)])
def test_ranks_and_batches_give_the_same_nine_digits(program, mpirun, tmp_path, ranks, batch):
    save_features(tmp_path / "f.onnx", size=256)
    np.save(tmp_path / "a.npy", SAMPLES[: 6 if ranks == 8 else None])
    words = [*SCORE, "--metrics", ALL_METRICS, "--devices", "cpu"]
    alone = scores_of(program, *words, "--save-features", "alone.npy")
    shared = scores_of(mpirun(ranks), *words, "--batch", batch, "--save-features", "shared.npy")
    assert numbers(shared) == to_nine_digits(alone)
    assert (tmp_path / "alone.npy").read_bytes() == (tmp_path / "shared.npy").read_bytes()


def test_rank_0_reads_what_the_others_cannot_see(program, mpirun, executable, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    words = [*SCORE, "--metrics", ALL_METRICS, "--json", "--quiet"]
    split = scores_of(
        mpirun(1, executable, *words, ":", "-np", 1, "-wdir", tmp_path / "elsewhere"), *words[:-2]
    )
    assert numbers(split) == to_nine_digits(scores_of(program, *words[:-2]))


def test_saved_statistics_are_numpys_and_serve_as_either_set(program, tmp_path):
    whole = scores_of(
        program, *SCORE, "--metrics", "fid,sfid", "--save-stats", "a.npz", "--save-features", "f.npy"
    )
    program("score", "b.npy", "--features", "f.onnx", "--save-stats", "b.npz")
    stored, features = np.load(tmp_path / "a.npz"), np.load(tmp_path / "f.npy").astype(np.float64)
    np.testing.assert_allclose(stored["mu"], features.mean(0), atol=1e-14)
    np.testing.assert_allclose(stored["sigma"], np.cov(features, rowvar=False), atol=1e-14)
    for words in ["a.npy", "b.npz", "--features", "f.onnx"], ["a.npz", "b.npz"]:
        again = scores_of(program, "score", *words, "--metrics", "fid,sfid")
        assert numbers(again) == to_nine_digits(whole)
        assert (again["reference_count"], again["network_crc32"]) == (211, whole["network_crc32"])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_files_of_adm_and_clean_fid(program, tmp_path, network, dtype):
    b, spatial, _ = run_network(network, REFERENCE)
    arrays = {"mu": b.mean(0), "sigma": np.cov(b.T), "mu_s": spatial.mean(0), "sigma_s": np.cov(spatial.T)}
    arrays = {name: array.astype(dtype) for name, array in arrays.items()}
    np.savez(tmp_path / "adm.npz", REFERENCE[:50], **arrays)
    np.savez_compressed(tmp_path / "clean.npz", feats=b.astype(dtype), **arrays)
    np.save(tmp_path / "some.npy", REFERENCE[:50])

    def against(reference, metrics):
        return numbers(scores_of(program, "score", "a.npy", reference, *SCORE[3:], "--metrics", metrics))

    expected = against("b.npy", "fid,sfid") | against("some.npy", "precision,recall")
    assert against("adm.npz", "fid,sfid,precision,recall") == pytest.approx(expected, rel=1e-5)
    assert against("clean.npz", "fid,kid") == pytest.approx(against("b.npy", "fid,kid"), rel=1e-5)


@pytest.mark.parametrize("external", [False, True])
def test_statistics_of_another_network_are_refused(program, tmp_path, external):
    for seed in 0, 1:
        (tmp_path / str(seed)).mkdir()
        save_features(tmp_path / f"{seed}/f.onnx", seed=seed, external=external)
        program("score", "b.npy", "--features", f"{seed}/f.onnx", "--save-stats", f"{seed}.npz")
    assert "1.npz: was made by another network" in program.fails(
        "score", "a.npy", "1.npz", "--features", "0/f.onnx"
    )
    assert "another network" in program.fails("score", "0.npz", "1.npz")


@pytest.mark.parametrize(
    ("arrays", "metrics", "message"),
    [
        ({"mu": np.zeros(9), "sigma": np.eye(9)}, "fid", "has 9 features (expected 24)"),
        ({"mu": np.zeros(24)}, "fid", "has mu, but no sigma"),
        ({"mu": np.zeros(24), "sigma": np.eye(23)}, "fid", "sigma has shape (23, 23)"),
        ({"mu": np.full(24, np.nan), "sigma": np.eye(24)}, "fid", "holds nan"),
        ({"mu": np.zeros(24), "sigma": -np.eye(24)}, "fid", "no covariance"),
        ({"mu": np.zeros(24), "sigma": np.eye(24)}, "sfid", "has no mu_s"),
        ({"mu": np.zeros(24), "sigma": np.eye(24)}, "recall", "has no images"),
        ({"other": np.zeros(24)}, "fid", "has no array named"),
    ],
)
def test_bad_statistics(program, tmp_path, arrays, metrics, message):
    np.savez(tmp_path / "s.npz", **arrays)
    assert message in program.fails("score", "a.npy", "s.npz", *SCORE[3:], "--metrics", metrics)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("a.npy b.npy", "images need --features"),
        ("a.npy --features f.onnx", "fid needs a reference"),
        ("a.npy b.npy --features f.onnx --metrics fid,", "metrics: found ''"),
        ("a.npy b.npy --features adm", "python -m facegen.features adm"),
        ("a.npy b.npy --features a.npy", "no whole ONNX model"),
        ("a.npy b.npy --features plain.onnx --metrics is", "no output named logits"),
        ("a.npy b.npy --features plain.onnx", "cannot take images of 12 x 10"),
        ("a.npy b.npy --features f.onnx --save-features b.npy", "is an input"),
        ("a.npy b.npy --features f.onnx --save-stats nowhere/s.npz", "nowhere/s.npz"),
        ("three.npy b.npy --features f.onnx --metrics recall", "needs 4 images or more"),
    ],
)
def test_bad_requests(program, tmp_path, words, message):
    save_features(tmp_path / "plain.onnx", side=8, further_outputs=False)
    np.save(tmp_path / "three.npy", SAMPLES[:3])
    assert message in program.fails("score", *words.split(), env={"XDG_CACHE_HOME": str(tmp_path)})


def test_memory_does_not_grow_with_the_count(executable, tmp_path):
    """A small process starts the program, since a child's peak begins as its parent's."""
    if sanitizers():
        pytest.skip("a sanitizer holds freed memory back")
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    measured = Program([sys.executable, "-c", script, executable], tmp_path)
    save_features(tmp_path / "f.onnx", size=256)
    peaks = []
    for count in 10_000, 60_000:
        np.save(tmp_path / "a.npy", random_images(count, shape=(4, 4, 3)))
        peaks.append(int(measured(*SCORE, "--devices", "cpu", "--threads", 1).stdout.split()[-1]))
    assert peaks[1] - peaks[0] < 20_000  # in KiB; the further features would take 50,000

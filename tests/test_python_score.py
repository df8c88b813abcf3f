"""facegen.score gives the program's result, for paths, arrays and generators."""

import signal

import numpy as np
import pytest

from feature_networks import ALL_METRICS, numbers, random_images, save_features, scores_of, to_nine_digits
from small_models import save_model
from test_library import import_package

facegen = import_package()

STOPPED = 75


def test_paths_arrays_and_generators(program, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(facegen._score, "CHUNK_BYTES", 500)
    real, options = random_images(30), {"features": save_features("f.onnx"), "devices": "cpu"}
    np.save("real.npy", real)
    generate = [*save_model("g.onnx", classes=3), "--count", 41, "--seed", 5, "-o", "a.npy"]
    expected = scores_of(
        program,
        *generate,
        "--features",
        "f.onnx",
        "--reference",
        "real.npy",
        "--metrics",
        ALL_METRICS,
        "--save-features",
        "expected.npy",
    )
    cases = [
        (tmp_path / "a.npy", "real.npy", {}),
        (np.load("a.npy"), real.transpose(0, 3, 1, 2), {}),
        (facegen.Generator("g.onnx", devices="cpu"), "real.npy", {"count": 41, "seed": 5}),
    ]
    for samples, reference, more in cases:
        found = facegen.score(
            samples, reference, metrics=ALL_METRICS.split(","), save_features="found.npy", **options, **more
        )
        assert numbers(found) == to_nine_digits(expected)
        assert found.keys() == expected.keys() and found["count"] == 41
        np.testing.assert_array_equal(np.load("found.npy"), np.load("expected.npy"))


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        (np.zeros((4, 8, 8, 3)), {}, "range is not known"),
        (random_images(1)[0], {}, "found shape"),
        (random_images(1), {}, "needs 2 images or more"),
        (random_images(4), {"count": 2}, "nothing else takes a count"),
        (random_images(4), {"metrics": "psnr"}, "psnr"),
        (random_images(4), {"features": None}, "images need features"),
        ("missing.npz", {}, "missing.npz"),
    ],
)
def test_refusals(tmp_path, samples, options, message):
    with pytest.raises(facegen.InputError, match=message):
        facegen.score(
            samples, random_images(5), **({"features": save_features(tmp_path / "f.onnx")} | options)
        )


@pytest.mark.parametrize("source", ["path", "array"])
def test_ctrl_c_ends_a_call_that_shows_its_progress(tmp_path, monkeypatch, source):
    np.save(tmp_path / "a.npy", images := random_images(100).repeat(2000, axis=0))
    shown = []

    def interrupt(progress, done, total):
        if done > 0:
            shown.append((done, total))
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr("facegen._progress.Progress.update", interrupt)
    monkeypatch.setattr("facegen._progress.REDRAW_SECONDS", 0.01)
    statuses, check = [], facegen._progress.check
    monkeypatch.setattr("facegen._progress.check", lambda status: check(statuses.append(status) or status))
    options = {"features": save_features(tmp_path / "f.onnx"), "devices": "cpu", "batch": 1}
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            facegen.score(
                tmp_path / "a.npy" if source == "path" else images, save_stats=tmp_path / "s.npz", **options
            )
    finally:
        signal.signal(signal.SIGINT, previous)
    assert shown[0][0] < shown[0][1] == len(images)
    assert statuses[-1] == STOPPED
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.npy", "f.onnx"]

"""A batch in Python: its labels, its sheet for a notebook, its files, and the progress of a long call."""

import copy
import io
import pickle
import sys

import numpy as np
import pytest

from small_folders import save_dit_pipeline
from small_models import read_picture, read_tar, read_tree, save_model
from test_library import import_package

facegen = import_package()


@pytest.fixture
def run(tmp_path):
    return save_model(tmp_path / "small.onnx", classes=5)


@pytest.fixture
def small(run):
    return facegen.Generator(run[-1], devices="cpu")


def test_labels_follow_their_images(small):
    images = small.sample(7, first=3)
    assert images.labels.tolist() == [3, 4, 0, 1, 2, 3, 4]
    for key in slice(5, 1, -2), [6, 0], images.labels == 3:
        chosen = images[key]
        np.testing.assert_array_equal(chosen, small(small.latents(7, first=3)[key], chosen.labels))
    assert small.sample(seeds=[85, 9]).labels.tolist() == [0, 4]
    assert small.sample(2, labels=1).labels.tolist() == [1, 1]
    for copied in pickle.loads(pickle.dumps(images.copy())), copy.copy(images), copy.deepcopy(images):
        assert copied.labels.tolist() == images.labels.tolist()
    assert facegen.Generator(devices="cpu").sample(1).labels is None
    assert {type(value) for value in (images[0], images[:, ::2], images + 1, images.mean(0))} == {np.ndarray}
    assert np.isscalar(images.max())


@pytest.mark.parametrize(
    "name", ["a.png", "a.bmp", "a.apng", "a.npy", "a.npz", "a.tar", "a.zip", "a.txt", "a/"]
)
def test_files_are_the_programs(small, run, program, tmp_path, name):
    for folder in "ours", "theirs":
        (tmp_path / folder).mkdir()
    program(*run, "--count", 7, "--first", 3, "-o", f"theirs/{name}")
    images = small.sample(7, first=3, dtype="float32" if name == "a.txt" else "uint8")
    images.save(f"{tmp_path}/ours/{name}", first=3)
    ours, theirs = (
        {
            path: content
            for path, content in read_tree(tmp_path / folder).items()
            if not path.endswith(".json")
        }
        for folder in ("ours", "theirs")
    )
    assert ours == theirs and ours


def test_a_pipelines_class_names_are_written_unless_they_are_replaced(small, program, tmp_path):
    program(*save_dit_pipeline(tmp_path / "dit", {"0": "tench", "1": "猫"}), "--count", 3, "-o", "theirs.tar")
    generator = facegen.Generator(tmp_path / "dit", steps=2, devices="cpu")
    assert (generator.class_names, small.class_names) == (("tench", "猫"), ())
    images = pickle.loads(pickle.dumps(generator.sample(4).copy()))[:3]
    images.save(tmp_path / "ours.tar")
    assert read_tar(tmp_path / "ours.tar") == read_tar(tmp_path / "theirs.tar")
    images.class_names = ["a", "b"]
    images.save(tmp_path / "ours.tar")
    assert read_tar(tmp_path / "ours.tar")["000000001.txt"] == b"b"
    for images.class_names, cause in (["a"], "class_names: found 1"), (["a", "b\nc"], "the name of class 1"):
        with pytest.raises(facegen.InputError, match=cause):
            images.save(tmp_path / "ours.tar")


def test_what_cannot_be_written_is_refused(small, tmp_path):
    for images, name, cause in [
        (small.sample(2), "a.txt", "needs float32"),
        (small.sample(2, dtype="float32"), "a.png", "needs uint8"),
        (small.sample(0), "a.npy", "found 0 images"),
        (small.sample(2), "a.gif", "a.gif"),
    ]:
        with pytest.raises(facegen.InputError, match=cause):
            images.save(tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == ["small.onnx"]


def test_a_notebook_gets_a_sheet_of_the_first_images(small):
    images = small.sample(100)
    sheet = read_picture(io.BytesIO(images._repr_png_()))
    np.testing.assert_array_equal(
        sheet.reshape(8, 6, 8, 10, 3).swapaxes(1, 2).reshape(64, 6, 10, 3), images[:64]
    )
    assert small.sample(1, dtype="float32")._repr_png_() is None


def test_a_long_call_shows_progress_in_a_notebook_but_not_in_a_log(small, monkeypatch, capsys):
    monkeypatch.setattr("facegen._progress.QUIET_SECONDS", 0)
    small.sample(1200)
    assert capsys.readouterr().err == ""
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    small.sample(1200)
    assert capsys.readouterr().err.split("\r")[-1].startswith("1,200 of 1,200 images")

"""Other projects' own code reads our outputs. The packages are in requirements-readers.txt.

The FID tools get a stand-in for their Inception network, so nothing is downloaded.
"""

import numpy as np
import pytest

from small_models import save_model

COUNT = 25


@pytest.fixture
def generate(program, tmp_path):
    """Writes the outputs given, and returns the images and labels that they should hold."""
    model = save_model(tmp_path / "model.onnx", (16, 20, 3), classes=12)
    program(*model, "--count", COUNT, "-o", "expected.npz")

    def run(*outputs):
        program(*model, "--count", COUNT, *outputs)
        with np.load(tmp_path / "expected.npz") as arrays:
            return arrays["arr_0"], arrays["arr_1"]

    return run


def test_torchvision_reads_class_folders(generate, tmp_path):
    torchvision = pytest.importorskip("torchvision")
    images, labels = generate("--class-folders", "-o", "a/")
    found_images, found_labels = zip(*torchvision.datasets.ImageFolder(tmp_path / "a"), strict=True)
    order = np.argsort(labels, kind="stable")
    np.testing.assert_array_equal(found_images, images[order])
    np.testing.assert_array_equal(found_labels, labels[order])


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_webdataset_reads_jpegs_with_latents(generate, tmp_path):
    webdataset = pytest.importorskip("webdataset")
    options = ["--encoding", "jpeg", "--with-latents", "--save-latents", "z.npy"]
    images, labels = generate(*options, "--shard-size", 10, "-o", "%d.tar")
    shards = webdataset.WebDataset(f"{tmp_path}/{{0..2}}.tar", shardshuffle=False).decode("rgb8")
    found_images, found_labels, latents = zip(*shards.to_tuple("jpg", "cls", "npy"), strict=True)
    np.testing.assert_array_equal(found_labels, labels)
    np.testing.assert_array_equal(latents, np.load(tmp_path / "z.npy"))
    luma = [0.299, 0.587, 0.114]  # JPEG keeps the colour of noise at half the resolution only.
    assert np.abs(np.array(found_images) @ luma - images @ luma).mean() < 4


@pytest.fixture
def load_dataset(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    datasets = pytest.importorskip("datasets")
    return lambda *words, split="train", **more: datasets.load_dataset(
        *words, split=split, cache_dir=tmp_path / "cache", **more
    )


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize(
    ("outputs", "columns"),
    [("--shard-size 10 -o data/faces-%06d.tar", ("png", "cls", "txt")),
     ("--shard-size 10 -o data/faces-%06d.zip", ("image", "label", "class_name")),
     ("-o data/faces.zip", ("image", "label", "class_name"))],
)  # fmt: skip
def test_hugging_face_reads_tars_and_zips(generate, tmp_path, load_dataset, outputs, columns):
    names = np.array([f'{label} "é"' for label in range(12)])
    (tmp_path / "names").write_text("\n".join(names))
    images, labels = generate(*outputs.split(), "--class-names", "names")
    samples = load_dataset(str(tmp_path / "data"))
    found = [(np.asarray(row[columns[0]]).tobytes(), row[columns[1]], row[columns[2]]) for row in samples]
    assert sorted(found) == sorted(zip(map(np.ndarray.tobytes, images), labels, names[labels], strict=True))


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_hugging_face_keeps_the_splits_apart(generate, tmp_path, load_dataset):
    generate("--shard-size", 10, "-o", "data/train-%d.tar")
    generate("--count", 7, "--shard-size", 10, "-o", "data/test-%d.tar")
    counts = [len(load_dataset(str(tmp_path / "data"), split=split)) for split in ("train", "test")]
    assert counts == [COUNT, 7]


def test_hugging_face_reads_a_zip_without_labels(program, tmp_path, load_dataset):
    program(*save_model(tmp_path / "model.onnx"), "--count", 3, "-o", "data/a.zip")
    assert len(load_dataset(str(tmp_path / "data"))) == 3


def test_hugging_face_reads_class_folders(generate, tmp_path, load_dataset):
    images, labels = generate("--class-folders", "-o", "data/")
    samples, order = (
        load_dataset("imagefolder", data_dir=tmp_path / "data"),
        np.argsort(labels, kind="stable"),
    )
    np.testing.assert_array_equal([sample["image"] for sample in samples], images[order])
    np.testing.assert_array_equal([sample["label"] for sample in samples], labels[order])


def test_pytorch_fid_reads_a_folder(generate, tmp_path):
    fid_score, torch = pytest.importorskip("pytorch_fid.fid_score"), pytest.importorskip("torch")
    images, _ = generate("-o", "a/")

    class Pixels(torch.nn.Module):
        def forward(self, batch):
            return [255 * batch.permute(0, 2, 3, 1).reshape(len(batch), -1, 1, 1)]

    mean, _ = fid_score.compute_statistics_of_path(
        str(tmp_path / "a"), Pixels(), 10, images[0].size, "cpu", 0
    )
    np.testing.assert_allclose(mean, images.mean(axis=0).ravel(), atol=1e-3)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("outputs", ["-o a/", "-o a.zip", "--class-folders -o a/"])
def test_clean_fid_reads_folders_and_zips(generate, tmp_path, outputs):
    fid = pytest.importorskip("cleanfid.fid")
    images, _ = generate(*outputs.split())
    rows = fid.get_folder_features(
        str(tmp_path / outputs.split()[-1]),
        model=lambda batch: batch.permute(0, 2, 3, 1).flatten(1),
        custom_fn_resize=np.float32,
        num_workers=0,
        device="cpu",
        verbose=False,
    )
    assert sorted(rows.tolist()) == sorted(images.reshape(COUNT, -1).tolist())


def test_torch_fidelity_reads_a_folder(generate, tmp_path):
    utils = pytest.importorskip("torch_fidelity.utils")
    images, _ = generate("-o", "a/")
    samples = utils.prepare_input_from_id(1, input1=str(tmp_path / "a"), verbose=False)
    np.testing.assert_array_equal([samples[i].permute(1, 2, 0) for i in range(len(samples))], images)

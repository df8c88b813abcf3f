"""Independent readers find the same pixels in every format, and what cannot work is refused early."""

import os
import resource
import subprocess
import zipfile

import numpy as np
import pytest
from PIL import Image

from conftest import ROOT
from small_models import decode_pngs, read_picture, read_tar, read_tree, save_model

EVERY_FORMAT = [word for name in ["a.txt", "a.npy", "a.npz", "a.tar", "a/", "a.png"] for word in ("-o", name)]


@pytest.fixture
def small(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model") / "small.onnx")


def as_sheet(images):
    side = int(np.ceil(len(images) ** 0.5))
    _, height, width, channels = images.shape
    tiles = np.zeros((side * side, height, width, channels), np.uint8)
    tiles[: len(images)] = images
    return (
        tiles.reshape(side, side, height, width, channels).swapaxes(1, 2).reshape(side * height, -1, channels)
    )


def check_every_format(folder, count):
    pixels = np.load(folder / "a.npy")
    assert pixels.dtype == np.uint8 and len(pixels) == count and pixels.std() > 10
    with np.load(folder / "a.npz") as arrays:
        assert arrays.files == ["arr_0"]
        np.testing.assert_array_equal(arrays["arr_0"], pixels)
    members = read_tar(folder / "a.tar")
    assert list(members) == [f"{index:09}.png" for index in range(count)] and members == read_tree(
        folder / "a"
    )
    np.testing.assert_array_equal(decode_pngs(members.values()), pixels)
    np.testing.assert_array_equal(read_picture(folder / "a.png"), as_sheet(pixels))
    with Image.open(folder / "a.png") as sheet:
        sheet.verify()
    values = np.loadtxt(folder / "a.txt", skiprows=1).reshape(pixels.shape)
    assert np.abs((values + 1) * 127.5 - pixels).max() < 0.51
    return pixels


def test_faces_in_every_format(program, tmp_path, device):
    program("generate", "--devices", device, "--count", 50, *EVERY_FORMAT, "-o", "a.bmp")
    np.testing.assert_array_equal(
        read_picture(tmp_path / "a.bmp"), as_sheet(check_every_format(tmp_path, 50))
    )


@pytest.mark.parametrize(
    ("shape", "count"), [((7, 9, 1), 5), ((5, 23, 2), 1), ((6, 11, 3), 9), ((70, 65, 4), 30)]
)
def test_any_image_shape(program, tmp_path, shape, count):
    model = save_model(tmp_path / "model.onnx", shape)
    program(*model, "--count", count, "--batch", 4, *EVERY_FORMAT)
    pixels = check_every_format(tmp_path, count)
    assert pixels.shape[1:] == shape
    if shape[2] % 2:
        program(*model, "--count", count, "-o", "A.BMP")
        assert (read_picture(tmp_path / "A.BMP") == as_sheet(pixels)).all()
    else:
        assert "use .png" in program.fails(*model, "--count", count, "-o", "a.bmp")


@pytest.mark.parametrize("rule", ["round", "truncate"])
def test_bytes_are_the_floats_quantized(program, tmp_path, small, rule):
    program(
        *small, "--count", 99, "--quantize", rule, "--dtype", "float32", "-o", "floats.npy", "-o", "a.tar"
    )
    program(*small, "--count", 99, "--quantize", rule, "-o", "bytes.npy")
    x = np.load(tmp_path / "floats.npy")
    expected = np.uint8(127.5 * x + 128 if rule == "round" else (x + 1) / 2 * 255)
    np.testing.assert_array_equal(np.load(tmp_path / "bytes.npy"), expected)
    np.testing.assert_array_equal(decode_pngs(read_tar(tmp_path / "a.tar").values()), expected)


def test_gnu_tar_unpacks_the_folder(program, tmp_path, small):
    program(*small, "--count", 12, "-o", "a.tar", "-o", "a/")
    (tmp_path / "unpacked").mkdir()
    result = subprocess.run(
        ["tar", "xf", "../a.tar"], cwd=tmp_path / "unpacked", capture_output=True, check=True
    )
    assert result.stderr == b"" and read_tree(tmp_path / "unpacked") == read_tree(tmp_path / "a")


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_webdataset_reads_shards_with_labels(program, tmp_path):
    webdataset = pytest.importorskip("webdataset")
    model = save_model(tmp_path / "model.onnx", classes=3)
    program(*model, "--count", 25, "--shard-size", 10, "-o", "faces-%06d.tar")
    program(*model, "--count", 25, "-o", "all.npz")
    shards = webdataset.WebDataset(f"{tmp_path}/faces-{{000000..000002}}.tar", shardshuffle=False)
    images, labels = zip(*shards.decode("rgb8").to_tuple("png", "cls"), strict=True)
    with np.load(tmp_path / "all.npz") as arrays:
        np.testing.assert_array_equal(images, arrays["arr_0"])
        np.testing.assert_array_equal(labels, arrays["arr_1"])


@pytest.mark.parametrize("first", [999_998, 999_999_998])
def test_names_sort_in_order(program, tmp_path, small, first):
    program(*small, "--first", first, "--count", 4, "-o", "a.tar")
    names = sorted(read_tar(tmp_path / "a.tar"))
    assert [int(name.removesuffix(".png")) for name in names] == list(range(first, first + 4))


@pytest.mark.slow
def test_npz_above_4_gib(program, tmp_path):
    model = save_model(tmp_path / "model.onnx", (64, 64, 3), classes=7)
    count, size = 350_000, 64 * 64 * 3
    program(*model, "--count", count, "-o", "big.npz", timeout=900)
    program(*model, "--indices", count - 1, "-o", "last.npy")
    assert (tmp_path / "big.npz").stat().st_size > 2**32
    with np.load(tmp_path / "big.npz") as arrays:
        np.testing.assert_array_equal(arrays["arr_1"], np.arange(count) % 7)
        np.testing.assert_array_equal(arrays["arr_0"][-1:], np.load(tmp_path / "last.npy"))
    with zipfile.ZipFile(tmp_path / "big.npz") as archive:
        assert archive.getinfo("arr_0.npy").file_size == 128 + count * size
    (tmp_path / "big.npz").unlink()


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("--count 4 -o a.gif", "use .png, .bmp"),
        ("--count 349282 -o a.bmp", "use .npy, .npz, .tar"),
        ("--count 100000000 -o a.png", "use .npy, .npz, .tar"),
        ("--count 1000000000000 -o a.npy", "not enough disk space"),
        ("--count 1000000000000 --shard-size 10000000 -o out/deep/%d.tar", "not enough disk space"),
        ("--count 4 -o /dev/null/a.npy", "Not a directory"),
        ("--count 4 -o a.npy -o ./a.npy", "twice"),
        ("--count 4 -o a.npy --save-latents a.npy", "twice"),
        ("--count 4 -o a.npy --save-latents z.txt", ".npy"),
        ("--count 4 -o a-%d.npy", "needs --shard-size"),
        ("--count 4 --shard-size 2 -o a.npy", "needs one %d"),
        ("--count 4 --shard-size 2 -o a-%d-%d.npy", "needs one %d"),
        ("--count 4 --shard-size 2 -o a-%s.npy", "needs one %d"),
        ("--count 2000000 --shard-size 1 -o %d.npy", "use larger shards"),
        ("--indices 1,0-2 -o a.tar", "holds 1 twice"),
    ],
)
def test_refused_before_computing(program, tmp_path, arguments, advice):
    assert advice in program.fails("generate", *arguments.split(), timeout=20)
    assert read_tree(tmp_path) == {}


@pytest.mark.parametrize(
    "outputs", ["-o z0.npy", "-o link.npy", "-o a.npy --save-latents z0.npy", "-o z%d.npy --shard-size 1"]
)
def test_output_never_replaces_an_input(program, tmp_path, small, outputs):
    np.save(tmp_path / "z0.npy", np.zeros((2, 8)))
    (tmp_path / "link.npy").symlink_to("z0.npy")
    before = read_tree(tmp_path)
    assert "would replace the input" in program.fails(*small, "--latents", "z0.npy", *outputs.split())
    assert read_tree(tmp_path) == before


def test_failure_leaves_earlier_files(program, tmp_path, small):
    program(*small, "--count", 3, *EVERY_FORMAT)
    before = read_tree(tmp_path)

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000_000, 10_000_000))

    line = program.fails(
        *small, "--count", 9000, "--seed", 1, *EVERY_FORMAT, status=3, preexec_fn=limit_file_size
    )
    assert "a.txt: cannot write: File too large" in line and read_tree(tmp_path) == before


def test_a_file_keeps_no_blocks_that_were_reserved_for_it(program, tmp_path):
    """The first images are noise and the rest are grey, so the writer expects a far larger file."""
    model = save_model(tmp_path / "model.onnx", (64, 64, 3))
    np.save(tmp_path / "z.npy", np.repeat([[1.0] * 8, [0.0] * 8], [50, 950], axis=0))
    program(*model, "--latents", "z.npy", "-o", "a.tar")
    written = (tmp_path / "a.tar").stat()
    assert len(read_tar(tmp_path / "a.tar")) == 1000 and written.st_blocks * 512 < 2 * written.st_size < 5e6


def test_links_modes_and_neighbours_are_kept(program, tmp_path, small):
    (tmp_path / "real").write_text("old")
    (tmp_path / "real").chmod(0o640)
    (tmp_path / "a.npy").symlink_to("real")
    (tmp_path / "null.txt").symlink_to(os.devnull)
    program(*small, "--count", 2, "-o", "a.npy", "-o", "null.txt", "-o", "deep/er/")
    program(*small, "--count", 2, "--first", 2, "-o", "deep/er/")
    assert (tmp_path / "a.npy").is_symlink() and (tmp_path / "null.txt").is_char_device()
    assert len(np.load(tmp_path / "real")) == 2 and (tmp_path / "real").stat().st_mode & 0o777 == 0o640
    assert sorted(os.listdir(tmp_path / "deep/er")) == [f"{index:09}.png" for index in range(4)]


def test_other_outputs_may_lie_in_a_new_folder(program, tmp_path, small):
    program(*small, "--count", 1, "-o", "out/sheet.png", "-o", "out/", "--save-latents", "out/z.npy")
    assert sorted(read_tree(tmp_path)) == ["out", "out/000000000.png", "out/sheet.png", "out/z.npy"]


@pytest.mark.parametrize("ending", ["png", "bmp"])
def test_the_largest_sheet_of_faces_is_the_stated_one(program, ending):
    """The second output, which cannot be written, ends the run once the sheet has been accepted."""
    assert "349,281 faces" in (ROOT / "docs/formats.md").read_text()
    outputs = ["-o", f"a.{ending}", "-o", "/dev/null/a.npy"]
    assert "Not a directory" in program.fails("generate", "--count", 349_281, *outputs)
    assert "past the limit" in program.fails("generate", "--count", 349_282, *outputs)

"""Images as input: the pixels are Pillow's, from every kind of source, and what is damaged is named."""

import io
import struct
import tarfile
import zipfile
import zlib

import numpy as np
import pytest
from PIL import Image

from feature_networks import random_images, resized, save_identity
from small_models import save_model

IMAGES = random_images(5, shape=(9, 14, 3))
READ = ["--features", "identity.onnx", "--save-features", "read.npy"]


@pytest.fixture(autouse=True)
def network(tmp_path):
    save_identity(tmp_path / "identity.onnx")


def read(program, source, *words):
    program("score", source, *READ, *words)
    return np.load(program.folder / "read.npy")


def encoded(image, mode="RGB", kind="PNG", **settings):
    file = io.BytesIO()
    Image.fromarray(image).convert(mode).save(file, kind, **settings)
    return file.getvalue()


def png(width, height, depth, colour, rows=b"", interlace=0):
    header = struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlace)
    chunks = [b"IHDR" + header, b"gAMA" + struct.pack(">I", 100_000), b"IDAT" + zlib.compress(rows), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def interlaced(image):
    passes = [
        (0, 0, 8, 8),
        (0, 4, 8, 8),
        (4, 0, 8, 4),
        (0, 2, 4, 4),
        (2, 0, 4, 2),
        (0, 1, 2, 2),
        (1, 0, 2, 1),
    ]
    rows = [b"\0" + row.tobytes() for y, x, dy, dx in passes for row in image[y::dy, x::dx]]
    return png(14, 9, 8, 2, b"".join(rows), interlace=1)


def store(path, files):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
    elif path.suffix:
        with tarfile.open(path, "w:gz" if path.suffix == ".tgz" else "w") as archive:
            for name, content in files.items():
                member = tarfile.TarInfo(f"./{name}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    else:
        for name, content in files.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(content)
    return path.name


def by_pillow(files):
    return np.stack([np.ravel(Image.open(io.BytesIO(files[name])).convert("RGB")) for name in sorted(files)])


@pytest.mark.filterwarnings("ignore:Palette images")
def test_every_kind_of_picture_gives_pillows_pixels(program, tmp_path):
    image, with_alpha = IMAGES[0], random_images(1, shape=(9, 14, 4))[0]
    deep = b"".join(b"\0" + row.tobytes() for row in random_images(9, shape=(14, 6)))
    inks = io.BytesIO()
    Image.frombytes("CMYK", (14, 9), with_alpha.tobytes()).save(inks, "JPEG")
    files = {f"{mode}.png": encoded(with_alpha, mode) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")}
    files |= {
        "transparent.png": encoded(image, "P", transparency=3),
        "two-bits.png": png(14, 9, 2, 0, b"\0\x1b\xe4\x72\x90" * 9),
        "sixteen-bits.png": png(14, 9, 16, 2, deep),
        "interlaced.PNG": interlaced(image),
        "grey.jpg": encoded(image, "L", "JPEG"),
        "subsampled.JPG": encoded(image, "RGB", "JPEG"),
        "progressive.jpeg": encoded(image, "RGB", "JPEG", progressive=True, subsampling=0),
        "inks.Jpeg": inks.getvalue(),
        "really-a-png.JPEG": encoded(image),
    }
    np.testing.assert_array_equal(read(program, store(tmp_path / "all", files)), by_pillow(files))


@pytest.mark.parametrize("name", ["set", "set.zip", "set.tar", "set.tgz"])
def test_pictures_come_in_the_order_of_their_names_and_the_rest_is_passed_over(
    program, mpirun, tmp_path, name
):
    files = dict(zip(["z.png", "b/é 猫.png", "a.png", "b/a.png", "B.png"], map(encoded, IMAGES), strict=True))
    others = {
        "._a.png": b"\0\5",
        "__MACOSX/b/._a.png": b"",
        "a.txt": b"",
        ".ipynb_checkpoints/a.png": files["a.png"],
    }
    store(tmp_path / name, others | files)
    for runner in program, mpirun(2):
        np.testing.assert_array_equal(read(runner, name), by_pillow(files))


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_arrays(program, mpirun, tmp_path, save):
    name, grey = "a.npy" if save is np.save else "a.npz", IMAGES[..., :1].repeat(3, 3)
    for stored, rgb in [(IMAGES[..., 0], grey), (IMAGES.transpose(0, 3, 1, 2), IMAGES), (IMAGES, IMAGES)]:
        save(tmp_path / name, stored)
        np.testing.assert_array_equal(read(program, name), rgb.reshape(5, -1))
    np.testing.assert_array_equal(read(mpirun(3), name), IMAGES.reshape(5, -1))


@pytest.mark.parametrize("ending", ["npy", "npz", "tar", "zip"])
def test_shards_by_their_manifest(program, tmp_path, ending):
    generate = [*save_model(tmp_path / "g.onnx", classes=3), "--count", 25]
    program(*generate, "-o", "whole.npy")
    program(*generate, "--shard-size", 2, "-o", f"s%d.{ending}")
    (manifest,) = tmp_path.glob("*.manifest.json")
    np.testing.assert_array_equal(read(program, manifest), np.load(tmp_path / "whole.npy").reshape(25, -1))
    (tmp_path / f"s3.{ending}").unlink()
    assert f"s3.{ending}" in program.fails("score", manifest, *READ)


def test_cropping_gives_pillows_bytes(program, tmp_path):
    side, random = 16, np.random.default_rng(0)
    sizes = [(16, 16), (1, 1), (32, 33), (16, 41), (300, 7), *random.integers(5, 200, (25, 2))]
    images, expected = [random_images(1, i, (*size, 3))[0] for i, size in enumerate(sizes)], []
    for picture in map(Image.fromarray, images):
        smaller = picture
        while min(smaller.size) >= 2 * side:
            smaller = resized(smaller, [length // 2 for length in smaller.size], Image.BOX)
        width, height = (round(length * (side / min(smaller.size))) for length in smaller.size)
        left, top = (width - side) // 2, (height - side) // 2
        scaled = np.asarray(resized(smaller, (width, height), Image.BICUBIC))
        expected.append(scaled[top : top + side, left : left + side].ravel())
    store(tmp_path / "set", {f"{i:02}.png": encoded(image) for i, image in enumerate(images)})
    np.testing.assert_array_equal(read(program, "set", "--crop", side), expected)


def flipped(content, place):
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


BAD_PICTURES = {
    "cut.png": (encoded(IMAGES[1])[:-60], "cut short"),
    "flipped.png": (flipped(encoded(IMAGES[1]), 200), "damaged PNG"),
    "cut.jpg": (encoded(IMAGES[1], kind="JPEG")[:-30], "Premature end"),
    "empty.png": (b"", "is empty"),
    "page.jpg": (b"<html>", "expected a PNG or a JPEG"),
    "huge.png": (png(60_000, 60_000, 8, 2), "the limit is"),
    "deep.png": (png(14, 9, 16, 0, bytes(29 * 9)), "16 bits"),
    "smaller.png": (encoded(IMAGES[1, :5]), "--crop"),
    "other.webp": (b"RIFF", "another format"),
}


@pytest.mark.parametrize("source", ["set", "set.zip"])
@pytest.mark.parametrize("name", BAD_PICTURES)
def test_a_bad_picture_is_named(program, tmp_path, source, name):
    content, cause = BAD_PICTURES[name]
    message = program.fails(
        "score", store(tmp_path / source, {"a.png": encoded(IMAGES[0]), name: content}), *READ
    )
    assert name in message and cause in message
    assert not (tmp_path / "read.npy").exists()


def test_a_bad_picture_on_another_rank_ends_the_job(mpirun, tmp_path):
    store(tmp_path / "set", {"a.png": encoded(IMAGES[0]), "b.png": b""})
    assert "b.png: is empty" in mpirun(2).fails("score", "set", *READ)


@pytest.mark.parametrize("name", ["set.zip", "set.tar", "set.tgz"])
@pytest.mark.parametrize("kept", [0.3, 0.6])
def test_an_archive_that_is_cut_short_is_no_smaller_set(program, tmp_path, name, kept):
    store(tmp_path / name, {f"{i}.png": encoded(image) for i, image in enumerate(random_images(60))})
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(
        content[: int(kept * len(content)) // 1024 * 1024]
    )  # between a tar's members
    assert name in program.fails("score", name, *READ)


def test_a_damaged_npz(program, tmp_path):
    np.savez(tmp_path / "a.npz", IMAGES)
    (tmp_path / "a.npz").write_bytes(flipped((tmp_path / "a.npz").read_bytes(), 500))
    assert "CRC" in program.fails("score", "a.npz", *READ)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (IMAGES / 255, "whose range is not known"),
        (IMAGES[0], "has shape (9, 14, 3)"),
        (np.zeros((2, 5, 5, 5), np.uint8), "has shape"),
        (np.asfortranarray(IMAGES), "Fortran order"),
    ],
)
def test_arrays_that_are_no_images(program, tmp_path, array, message):
    np.save(tmp_path / "a.npy", array)
    assert message in program.fails("score", "a.npy", *READ)

"""Sheets in any layout, and animations."""

import random
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image, ImageSequence

from small_models import read_picture, save_model


def as_grid(images, columns, padding=0, scale=1):
    images = images.repeat(scale, axis=1).repeat(scale, axis=2)
    count, height, width, channels = images.shape
    rows, step_y, step_x = -(-count // columns), height + padding, width + padding
    grid = np.zeros((rows * step_y + padding, columns * step_x + padding, channels), np.uint8)
    for index, image in enumerate(images):
        top, left = index // columns * step_y + padding, index % columns * step_x + padding
        grid[top : top + height, left : left + width] = image
    return grid


@pytest.mark.parametrize("seed", range(12))
def test_any_layout(program, tmp_path, seed):
    choose = random.Random(seed)
    shape = (choose.randint(1, 70), choose.randint(1, 70), choose.choice([1, 3]))
    count, columns = choose.randint(1, 60), choose.randint(1, 20)
    padding, scale = choose.choice([0, 1, 5]), choose.randint(1, 4)
    model = save_model(tmp_path / "model.onnx", shape)
    layout = ["--columns", columns, "--padding", padding, "--scale", scale]
    text = ["-o", "a.txt"] if seed % 3 == 0 else []  # The sheets then get floats.
    work = ["--batch", choose.randint(1, 30), "--threads", choose.randint(1, 4)]
    program(*model, "--count", count, *layout, *work, *text, "-o", "a.npy", "-o", "a.png", "-o", "a.bmp")
    expected = as_grid(np.load(tmp_path / "a.npy"), min(columns, count), padding, scale)
    np.testing.assert_array_equal(read_picture(tmp_path / "a.png"), expected)
    np.testing.assert_array_equal(
        read_picture(tmp_path / "a.bmp"), np.broadcast_to(expected, (*expected.shape[:2], 3))
    )


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("--count 2000 --columns 2000 -o a.jpg", "65500"),
        ("--count 100000000000 --columns 1 --scale 64 -o a.png", "past the limit"),
        ("--count 10000 --scale 8 -o a.png", "past the limit"),
    ],
)
def test_a_sheet_past_its_limits_is_refused(program, arguments, advice):
    assert advice in program.fails("generate", *arguments.split(), timeout=20)


def test_a_sheet_of_classes_by_latents(program, tmp_path):
    model = save_model(tmp_path / "model.onnx", classes=5)
    program(*model, "--count", 3, "--every-class", "-o", "a.png")
    columns = []
    for label in range(5):
        program(*model, "--count", 3, "--label", label, "-o", "column.npy")
        columns.append(as_grid(np.load(tmp_path / "column.npy"), 1))
    np.testing.assert_array_equal(read_picture(tmp_path / "a.png"), np.concatenate(columns, axis=1))


@pytest.mark.parametrize(("channels", "fps"), [(1, 0.25), (2, 1000), (3, None), (4, 12.5)])
def test_an_animation_has_every_frame(program, tmp_path, channels, fps):
    model = save_model(tmp_path / "model.onnx", (40, 50, channels))
    walk = ["--count", 5, "--interpolate", 30, "--loop", *(["--fps", fps] if fps else [])]
    program(*model, *walk, "--batch", 70, "-o", "a.apng", "-o", "a.npy")
    with Image.open(tmp_path / "a.apng") as animation:
        assert animation.info["loop"] == 0 and animation.info["duration"] == pytest.approx(1000 / (fps or 30))
        frames = [np.atleast_3d(np.array(frame)) for frame in ImageSequence.Iterator(animation)]
    np.testing.assert_array_equal(frames, np.load(tmp_path / "a.npy"))


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")
def test_ffmpeg_reads_animations_and_raw_frames(program, tmp_path):
    walk = [*save_model(tmp_path / "model.onnx", (6, 10, 3)), "--count", 3, "--interpolate", 10, "--loop"]
    raw = program(*walk, "-o", "-", "--format", "raw", "-o", "a.apng", "-o", "a.npy", text=False).stdout

    def ffmpeg(words, given=None):
        command = ["ffmpeg", "-v", "error", *words.split()]
        return subprocess.run(command, cwd=tmp_path, input=given, stdout=subprocess.PIPE, check=True).stdout

    ffmpeg("-f rawvideo -pixel_format rgb24 -video_size 10x6 -i - frame-%02d.png", raw)
    frames = [read_picture(path) for path in sorted(tmp_path.glob("frame-*.png"))]
    np.testing.assert_array_equal(frames, np.load(tmp_path / "a.npy"))
    assert ffmpeg("-nostdin -i a.apng -f rawvideo -pix_fmt rgb24 -") == raw

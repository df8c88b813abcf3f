"""Zips, class folders, latents in tars, JPEG, three channels, pipes, and what facegen says about them."""

import io
import json
import os
import pty
import subprocess
import zipfile

import numpy as np
import pytest
from PIL import Image

from small_folders import save_dit_pipeline
from small_models import decode_pngs, read_picture, read_tar, read_tree, save_model
from waiting import read_fifo, running


@pytest.fixture
def labelled(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model") / "small.onnx", (9, 20, 3), classes=12)


def read_zip(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize("classes", [0, 12])
def test_a_zip_has_the_images_and_their_labels(program, tmp_path, classes):
    model = save_model(tmp_path / "model.onnx", classes=classes)
    program(*model, "--first", 7, "--count", 600, "-o", "a.zip", "-o", "a/")
    members = read_zip(tmp_path / "a.zip")
    labels = json.loads(members.pop("dataset.json"))["labels"]
    assert len(members.pop("metadata.jsonl").splitlines()) == 600
    assert members == read_tree(tmp_path / "a") and len(members) == 600
    assert labels == ([[f"{i:09}.png", i % 12] for i in range(7, 607)] if classes else None)


def test_a_zip_of_more_than_65535_images(program, tmp_path):
    model = save_model(tmp_path / "model.onnx", (5, 5, 1), classes=3)
    program(*model, "--count", 65_600, "-o", "a.zip")
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        assert len(archive.namelist()) == 65_602
        assert json.loads(archive.read("dataset.json"))["labels"][-1] == ["000065599.png", 65_599 % 3]
        assert read_picture(archive.open("000065599.png")).shape == (5, 5, 1)


def test_class_folders_sort_in_the_order_of_the_classes(program, tmp_path, labelled):
    program(*labelled, "--count", 30, "--class-folders", "-o", "a/", "-o", "a.tar")
    assert sorted(os.listdir(tmp_path / "a")) == [f"{label:02}" for label in range(12)]
    members = read_tar(tmp_path / "a.tar")
    files = {name: content for name, content in read_tree(tmp_path / "a").items() if content}
    assert files == {f"{i % 12:02}/{i:09}.png": members[f"{i:09}.png"] for i in range(30)}


@pytest.mark.parametrize(
    "source", ["--first 5 --count 21", "--latents given.npy", "--count 4 --interpolate 7"]
)
@pytest.mark.parametrize("writer", ["root", "ranks"])
def test_a_tar_holds_each_images_latent(mpirun, tmp_path, labelled, source, writer):
    np.save(tmp_path / "given.npy", np.random.default_rng(0).normal(size=(21, 8)))
    outputs = [
        "--with-latents",
        "--save-latents",
        "z.npy",
        "--shard-size",
        4,
        "-o",
        "%d.tar",
        "--write",
        writer,
    ]
    mpirun(2)(*labelled, *source.split(), "--batch", 3, *outputs)
    members = [item for shard in range(6) for item in read_tar(tmp_path / f"{shard}.tar").items()]
    assert [name[-4:] for name, _ in members] == [".cls", ".npy", ".png"] * 21
    latents = [np.load(io.BytesIO(content)) for _, content in members[1::3]]
    np.testing.assert_array_equal(latents, np.load(tmp_path / "z.npy"))


def test_seeds_name_the_images(program, tmp_path, labelled):
    program(*labelled, "--seeds", "85,3-4", "-o", "a/", "-o", "a.npy")
    names = ["000000085.png", "000000003.png", "000000004.png"]
    files = read_tree(tmp_path / "a")
    assert sorted(files) == sorted(names)
    np.testing.assert_array_equal(decode_pngs(files[name] for name in names), np.load(tmp_path / "a.npy"))


def through_pillow(pixels, quality):
    file = io.BytesIO()
    Image.fromarray(pixels.squeeze()).save(file, "jpeg", quality=quality)
    return read_picture(file)


@pytest.mark.parametrize(("channels", "quality"), [(3, None), (1, 40)])
def test_jpegs_are_those_of_pillow(program, tmp_path, device, channels, quality):
    model = save_model(tmp_path / "model.onnx", (21, 40, channels))
    run = [*model, "--devices", device, "--count", 11, *(["--quality", quality] if quality else [])]
    program(*run, "--encoding", "jpeg", "-o", "a.tar", "-o", "a.zip", "-o", "a/")
    program(*run, "--encoding", "jpeg", "-o", "b.tar", "-o", "b.npy", "-o", "b.png", "-o", "b.JPEG")
    members = read_tar(tmp_path / "a.tar")
    assert list(members) == [f"{i:09}.jpg" for i in range(11)]
    assert members == read_tree(tmp_path / "a") == read_tar(tmp_path / "b.tar")
    assert members.items() < read_zip(tmp_path / "a.zip").items()
    expected = [through_pillow(image, quality or 95) for image in np.load(tmp_path / "b.npy")]
    np.testing.assert_array_equal(decode_pngs(members.values()), expected)
    sheet = through_pillow(read_picture(tmp_path / "b.png"), quality or 95)
    np.testing.assert_array_equal(read_picture(tmp_path / "b.JPEG"), sheet)


@pytest.mark.parametrize(
    "outputs", ["-o a.jpg", "-o a.tar --encoding jpeg", "-o a/ --encoding jpeg", "-o a/ --rgb"]
)
@pytest.mark.parametrize("channels", [2, 4])
def test_alpha_is_never_dropped(program, tmp_path, outputs, channels):
    model = save_model(tmp_path / "model.onnx", (6, 10, channels))
    assert "alpha" in program.fails(*model, "--count", 1, *outputs.split())
    assert os.listdir(tmp_path) == ["model.onnx"]


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_rgb_repeats_the_grey(program, tmp_path, dtype):
    run = [*save_model(tmp_path / "model.onnx", (7, 9, 1)), "--count", 5]
    for name, more in [("grey", []), ("rgb", ["--rgb"])]:
        program(*run, *more, "--dtype", dtype, "-o", f"{name}.npy", "-o", f"{name}.png")
        program(*run, *more, "-o", f"{name}.tar")
    for read in [np.load, read_picture, lambda path: decode_pngs(read_tar(path).values())]:
        ending = {np.load: "npy", read_picture: "png"}.get(read, "tar")
        grey, rgb = read(tmp_path / f"grey.{ending}"), read(tmp_path / f"rgb.{ending}")
        np.testing.assert_array_equal(rgb, grey.repeat(3, axis=-1), strict=True)


@pytest.mark.parametrize(
    ("outputs", "subject"),
    [("-o a/", "folder"), ("-o a.npy", ".npy"), ("-o a.tar -o a.png", ".png"), ("-o a.npz -o a.zip", None),
     ("-o a/ --class-folders", None), ("-o a/ --label 2", None)],
)  # fmt: skip
def test_an_output_that_drops_the_labels_says_so(program, labelled, outputs, subject):
    errors = program(*labelled, "--count", 2, *outputs.split()).stderr
    assert f"the {subject} output drops the images' labels" in errors if subject else "labels" not in errors


@pytest.mark.parametrize("kind", ["npy", "tar", "raw"])
def test_standard_output_gets_the_files_bytes(program, tmp_path, labelled, kind):
    run = [*labelled, "--count", 700, "--batch", 30]
    program(*run, "-o", f"a.{kind}", "-o", "b.npy")
    streamed = program(*run, "-o", "-", "--format", kind, text=False).stdout
    assert streamed == (tmp_path / f"a.{kind}").read_bytes()
    assert kind != "raw" or streamed == np.load(tmp_path / "b.npy").tobytes()


@pytest.mark.parametrize("ending", [".npy", ".tar", ".zip", ".txt", ".png", ".jpg", ".apng"])
def test_a_fifo_gets_the_files_bytes(program, tmp_path, labelled, ending):
    os.mkfifo(tmp_path / f"pipe{ending}")
    with running(program.start(*labelled, "--count", 300, "-o", f"pipe{ending}", "-o", f"a{ending}")) as job:
        streamed = read_fifo(tmp_path / f"pipe{ending}", job)
    assert streamed == (tmp_path / f"a{ending}").read_bytes() and (tmp_path / f"pipe{ending}").is_fifo()


@pytest.mark.parametrize("ranks", [1, 2])
def test_under_a_launcher_a_fifo_replaces_standard_output(program, mpirun, tmp_path, labelled, ranks):
    run = [*labelled, "--count", 700, "--format", "npy"]
    assert "a FIFO" in mpirun(ranks).fails(*run, "-o", "-")
    assert "/dev/stdout" in mpirun(ranks).fails(*run, "-o", "/dev/stdout")
    os.mkfifo(tmp_path / "pipe")
    with running(mpirun(ranks).start(*run, "-o", "pipe")) as job:
        streamed = read_fifo(tmp_path / "pipe", job)
    assert streamed == program(*run, "-o", "-", text=False).stdout


def test_standard_output_may_be_non_blocking(program, labelled):
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with running(
        program.start(*labelled, "--count", 9000, "-o", "-", "--format", "raw", stdout=writing)
    ) as job:
        os.close(writing)
        with open(reading, "rb") as pipe:
            assert len(pipe.read()) == 9000 * 9 * 20 * 3
        assert job.wait(60) == 0


def test_a_reader_that_leaves_fails_the_run(program, tmp_path, labelled):
    with running(
        program.start(*labelled, "--count", 9000, "-o", "-", "--format", "raw", "-o", "a.npy")
    ) as job:
        job.stdout.close()
        assert job.wait(60) == 3 and "standard output: cannot write: Broken pipe" in job.stderr.read()
    assert os.listdir(tmp_path) == []


def test_streams_that_cannot_work_are_refused(program, tmp_path, labelled):
    run, stream = [*labelled, "--count", 1], ["-o", "-", "--format", "npy"]
    os.mkfifo(tmp_path / "pipe.npz")
    assert "not written from start to end" in program.fails(*run, "-o", "pipe.npz")
    assert "needs --format" in program.fails(*run, "-o", "-")
    assert "--json" in program.fails(*run, *stream, "--json")
    assert "twice" in program.fails(*run, *stream, "-o", "-")
    assert "also standard error" in program(*run, *stream, stderr=subprocess.STDOUT, status=2).stdout
    keyboard, screen = pty.openpty()
    assert "terminal" in program.fails(*run, *stream, stdout=screen)
    os.close(keyboard)
    os.close(screen)


def test_dev_null_and_new_parent_folders(program, tmp_path, labelled):
    program(*labelled, "--count", 3, "-o", "/dev/null")
    program(*labelled, "--count", 3, "-o", "/dev/null", "--format", "tar")
    program(
        *labelled, "--count", 3, "-o", "new/folder/s.npz", "--save-latents", "z/z.npy", "--trace", "t/t.json"
    )
    assert [name for name, content in sorted(read_tree(tmp_path).items()) if content] == [
        "new/folder/s.npz", "t/t.json", "z/z.npy",
    ]  # fmt: skip


@pytest.mark.parametrize(
    "arguments",
    ["--format tar -o a.npy", "--encoding jpeg -o a.png", "--quality 80 -o a.tar", "--class-folders -o a.zip",
     "--class-folders -o a/", "--with-latents -o a.npz", "--columns 2 -o a/", "--padding 2 -o a.apng",
     "--scale 2 -o a.npy", "--fps 5 -o a.png", "--fps 0 -o a.apng", "--mix-arithmetic -o a.npy",
     "--dtype float32 -o a/", "--dtype float32 -o a.tar -o a.png", "--dtype uint8 -o a.txt",
     "--quantize truncate --dtype float32 -o a.npy", "--quantize truncate -o a.txt", "--rgb --discard",
     "--no-flush --discard", "--flush --no-flush -o a.npy",
     "--shard-size 2 --discard", "--resume --shard-size 2 --discard -o %d.npy",
     "--write ranks --shard-size 2 --discard -o %d.npy"],
)  # fmt: skip
def test_an_option_that_would_change_nothing_is_refused(program, tmp_path, arguments):
    assert program.fails("generate", "--count", 1, *arguments.split()).startswith(
        f"facegen: {arguments.split()[0]}"
    )
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("form", ["{}\n", "{}", "\ufeff {} \n\n"])
@pytest.mark.parametrize("line_break", ["\n", "\r\n"])
def test_classes_have_names_from_a_file(program, tmp_path, form, line_break):
    names = ["zebra", '=a "b"/c\\', "é" * 100]
    (tmp_path / "names").write_text(form.format("\n".join(names)), newline=line_break)
    run = [
        *save_model(tmp_path / "m.onnx", classes=3),
        "--count",
        3,
        "--class-names",
        "names",
        "--class-folders",
    ]
    program(*run, "-o", "a.tar", "-o", "a.zip", "-o", "d/")
    assert names_in_tar(tmp_path / "a.tar") == names
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        rows = [json.loads(line) for line in archive.read("metadata.jsonl").splitlines()]
    assert rows == [{"file_name": f"{i:09}.png", "label": i, "class_name": names[i]} for i in range(3)]
    program(*run, "--first", 3, "-o", "d/")
    assert sorted(os.listdir(tmp_path / "d")) == ["0-zebra", '1-=a "b"_c\\', f"2-{names[2]}"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"a\nb\n", "has 2 lines"), (b"name\na\nb\nc", "has 4 lines"), (b"a\n\nc", "line 2: has 0 bytes"),
     (b"a\nb\n\xe9", "line 3"), ("a\nb\nc".encode("utf-16"), "UTF-8"), (b"a\nb\n" + b"c" * 201, "201 bytes")],
)  # fmt: skip
def test_names_that_do_not_fit_the_classes_are_refused(program, tmp_path, content, cause):
    (tmp_path / "names").write_bytes(content)
    run = [*save_model(tmp_path / "m.onnx", classes=3), "--count", 3, "--class-names", "names"]
    assert cause in program.fails(*run, "-o", "a.tar")


def names_in_tar(path):
    return [text.decode() for name, text in read_tar(path).items() if name.endswith(".txt")]


def test_classes_have_a_pipelines_names_unless_a_file_gives_others(program, mpirun, tmp_path):
    run = save_dit_pipeline(tmp_path / "dit", {"1": " é/猫", "2": "null", "0": "tench, Tinca tinca"})
    program(*run, "--count", 2, "--class-folders", "-o", "d/")
    assert sorted(os.listdir(tmp_path / "d")) == ["0-tench, Tinca tinca", "1-é_猫"]
    mpirun(2)(*run, "--count", 8, "--shard-size", 2, "--write", "ranks", "-o", "%d.tar")
    assert [names_in_tar(tmp_path / f"{i}.tar") for i in range(4)] == [["tench, Tinca tinca", "é/猫"]] * 4
    (tmp_path / "names").write_text("a\nb")
    program(*run, "--count", 2, "--class-names", "names", "-o", "a.tar")
    assert names_in_tar(tmp_path / "a.tar") == ["a", "b"]


@pytest.mark.parametrize(
    "id2label",
    [None, ["a", "b"], {"0": "a"}, {"0": "a", "1": 7}, {"0": "a", "1": "b\tc"},
     {"0": "a", "1": "b" * 900}, {"0": "a", "1x": "b"}],
)  # fmt: skip
def test_a_pipeline_without_a_name_for_each_class_gives_none(program, tmp_path, id2label):
    notes = program(*save_dit_pipeline(tmp_path / "dit", id2label), "--count", 2, "-o", "a.tar").stderr
    assert ("id2label has no name" in notes) == (id2label is not None)
    assert names_in_tar(tmp_path / "a.tar") == []


def test_class_names_are_an_input_and_a_setting(program, tmp_path):
    (tmp_path / "names.txt").write_text("a\nb")
    run = [*save_model(tmp_path / "m.onnx", classes=2), "--count", 3, "--class-names", "names.txt"]
    assert "would replace the input" in program.fails(*run, "-o", "a.tar", "-o", "names.txt")
    assert "--class-names needs" in program.fails(*run, "-o", "d/", "-o", "a.npz")
    run += ["--shard-size", 2, "--resume", "-o", "%d.zip"]
    program(*run)
    (tmp_path / "names.txt").write_text("b\na")
    assert "the earlier run had class-names" in program.fails(*run)


@pytest.mark.parametrize(
    ("name", "text"), [(".huggingface.yaml", "license: mit\n"), ("README.md", "---\nconfigs: []\n---\n")]
)
def test_a_users_data_set_card_is_left_in_charge(program, tmp_path, labelled, name, text):
    run = [*labelled, "--count", 3, "--shard-size", 2, "-o", "%d.tar"]
    program(*run)
    assert '"*.tar"' in (tmp_path / ".huggingface.yaml").read_text()
    (tmp_path / ".huggingface.yaml").unlink()
    (tmp_path / name).write_text(text)
    before = read_tree(tmp_path)
    program(*run)
    assert read_tree(tmp_path) == before

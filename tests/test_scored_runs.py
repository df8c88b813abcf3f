"""generate --features: the scores of a run are those of its files, however it was made."""

import json
import signal

import numpy as np
import pytest

from feature_networks import (
    ALL_METRICS,
    numbers,
    random_images,
    save_features,
    save_identity,
    scores_of,
    to_nine_digits,
)
from onnx_tensors import Expressions
from sampler_models import Denoiser, save_decoder
from small_models import read_tree, save_model
from waiting import wait_for_file

SCORING = ["--features", "f.onnx", "--metrics", ALL_METRICS]


@pytest.fixture
def generate(tmp_path):
    save_features(tmp_path / "f.onnx", size=100)
    np.save(tmp_path / "real.npy", random_images(50))
    return [*save_model(tmp_path / "g.onnx", latent_size=32, classes=3), *SCORING, "--reference", "real.npy"]


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("words", [[], ["--quantize", "truncate", "--range=-0.7,0.9"]])
def test_the_network_sees_the_bytes_of_the_files(program, tmp_path, device, channels, words):
    model = [*save_model(tmp_path / "g.onnx", shape=(20, 24, channels)), "--devices", device, "--count", 300]
    model[1:3] = []
    save_identity(tmp_path / "f.onnx")
    program(*model, *words, "-o", "plain.npy")
    program(*model, *words, "--features", "f.onnx", "--save-features", "seen.npy", "-o", "scored.npy")
    images = np.load(tmp_path / "scored.npy")
    np.testing.assert_array_equal(images, np.load(tmp_path / "plain.npy"))
    rgb = images[..., [0, 1, 2] if channels > 2 else [0, 0, 0]]
    np.testing.assert_array_equal(np.load(tmp_path / "seen.npy"), rgb.reshape(300, -1))


def test_a_samplers_images_are_scored_after_its_decoder(program, tmp_path, device):
    Denoiser(rows=4, frequency=0.01).save(tmp_path / "d.onnx")
    save_decoder(tmp_path / "decoder.onnx")
    save_identity(tmp_path / "f.onnx")
    words = ["generate", "--model", "d.onnx", "--preset", "sit", "--classes", 3, "--decoder", "decoder.onnx"]
    words += ["--steps", 3, "--count", 9, "--devices", device]
    program(*words, "-o", "plain.npy")
    program(*words, "--features", "f.onnx", "--save-features", "seen.npy")
    images = np.load(tmp_path / "plain.npy")
    assert images.std() > 10
    np.testing.assert_array_equal(np.load(tmp_path / "seen.npy"), images.reshape(9, -1))


@pytest.mark.parametrize("truncate", [1, 4, 0.001])
def test_scoring_changes_no_image(program, tmp_path, device, truncate):
    """Large latents need a GPU's more exact scheme. Faint images make the feature network outgrow its own."""
    g = Expressions(32)
    x = g.z.MatMul(g.normal(32, 32 * 16 * 16, terms=32)).Reshape([-1, 32, 16, 16])
    for channels in 32, 3:
        x = x.Conv(g.normal(channels, 32, 3, 3, terms=9 * 32), pads=[1] * 4).Tanh()
    g.ending_in(x).save(tmp_path).rename(tmp_path / "g.onnx")
    f = Expressions(3, 16, 16)
    contrast = (f.z - 127.5).Abs().ReduceMean([1, 2, 3])
    f.ending_in((f.z / contrast).conv(3, 32).Relu().conv(32, 32).ReduceMean([2, 3], keepdims=0)).save(
        tmp_path
    )
    words = ["generate", "--model", "g.onnx", "--count", 40, "--truncate", truncate, "--devices", device]
    program(*words, "--dtype", "float32", "-o", "plain.npy")
    scoring = ["--features", "model.onnx", "--save-stats", "s.npz", "--json"]
    summary = json.loads(program(*words, "--dtype", "float32", "-o", "scored.npy", *scoring).stdout)
    assert (tmp_path / "scored.npy").read_bytes() == (tmp_path / "plain.npy").read_bytes()
    if truncate < 1 and summary["arithmetic"] not in ("gpu fp32", "cpu fma", "cpu portable"):
        assert summary["images_remade"] > 0


def test_a_guessed_range_is_confirmed_also_without_an_output(program, generate, tmp_path):
    save_decoder(tmp_path / "wide.onnx")
    np.save(tmp_path / "z.npy", 500 * np.random.default_rng(0).normal(size=(9, 4, 8, 8)))
    assert "--range" in program.fails("generate", "--model", "wide.onnx", "--latents", "z.npy", *generate[5:])


def test_with_any_output_or_none_the_scores_are_those_of_the_files(program, generate):
    generate += ["--count", 70, "--first", 5]
    written = scores_of(program, *generate, "-o", "a.tar")
    assert written["count"] == 70
    assert numbers(written) == to_nine_digits(scores_of(program, "score", "a.tar", "real.npy", *SCORING))
    for words in [], ["--discard", "--batch", 3], ["--dtype", "float32", "-o", "a.npy"]:
        assert numbers(scores_of(program, *generate, *words)) == to_nine_digits(written)
    assert f"{written['fid']:.9g}" in program(*generate).stdout
    piped = program(*generate, "-o", "-", "--format", "raw", text=False)
    assert len(piped.stdout) == 70 * 180
    assert f"{written['fid']:.9g}".encode() in piped.stderr


@pytest.mark.parametrize(("ranks", "write"), [(2, "root"), (3, "ranks"), (8, "root")])
def test_ranks_and_resuming(program, mpirun, generate, tmp_path, ranks, write):
    generate += ["--count", 95, "--first", 7]
    alone = scores_of(program, *generate, "--save-features", "alone.npy")
    generate += ["--shard-size", 10, "--write", write, "--resume", "--batch", 4, "-o", "s%d.tar"]
    for missing in [], [1, 4, 9]:
        for shard in missing:
            (tmp_path / f"s{shard}.tar").unlink()
        assert numbers(scores_of(mpirun(ranks), *generate, "--save-features", "all.npy")) == to_nine_digits(
            alone
        )
        assert (tmp_path / "all.npy").read_bytes() == (tmp_path / "alone.npy").read_bytes()


@pytest.mark.parametrize(
    "output", ["s%d.npz", "s%d.zip", "s%d/ --class-folders", "s%d.npy --dtype float32", "s%d.raw -o s%d.npy"]
)
def test_a_run_that_was_not_scored_grows_into_one_that_is(program, generate, output):
    shards = ["--shard-size", 10, "--resume", "-o", *output.split()]
    program(*generate[:5], "--count", 20, *shards)
    whole = scores_of(program, *generate, "--count", 45)
    for _ in "grown", "already whole":
        assert numbers(scores_of(program, *generate, "--count", 45, *shards)) == to_nine_digits(whole)


def test_after_a_kill(program, generate, tmp_path):
    generate[generate.index(ALL_METRICS)] = "fid,sfid,is"
    generate += ["--count", 20_000, "--threads", 1]
    shards = ["--shard-size", 100, "--resume", "--no-flush", "-o", "s%03d.npy"]
    with program.start(*generate, *shards, "--batch", 1) as process:
        wait_for_file(tmp_path / "s020.npy", process)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert numbers(scores_of(program, *generate, *shards)) == to_nine_digits(scores_of(program, *generate))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--count 9 -o real.npy", "would replace the input real.npy"),
        ("--count 9 --save-latents real.npy", "would replace the input real.npy"),
        ("--count 9 --save-features real.npy", "would replace the input real.npy"),
        ("--count 9 --trace real.npy", "would replace the input real.npy"),
        ("--count 9 --trace f.onnx", "would replace the input f.onnx"),
        ("--count 9 -o r%d.npy --shard-size 9 --reference r0.npy", "would replace the input r0.npy"),
        ("--latents z.npy --save-features z.npy", "would replace the input z.npy"),
        ("--count 9 -o a.npz --save-stats ./a.npz", "named as an output twice"),
        ("--count 9 -o a%d.npz --shard-size 5 --save-stats a1.npz", "named as an output twice"),
        ("--count 9 --save-stats a.npz --trace a.npz", "named as an output twice"),
        ("--count 9 -o s%d.tar --shard-size 5 --encoding jpeg --resume", "reads the finished shards back"),
        ("--indices 5,1,2,3 --save-features a.npy", "cannot be used with --indices"),
        ("--count 3 -o a.npy", "needs 4 images or more"),
        ("--count 9 -o a.npy --reference missing/", "missing/"),
    ],
)
def test_refusals_leave_all_files_as_they_were(program, generate, tmp_path, words, message):
    np.save(tmp_path / "z.npy", np.random.default_rng(0).normal(size=(9, 32)))
    np.save(tmp_path / "r0.npy", random_images(9))
    before = read_tree(tmp_path)
    assert message in program.fails(*(generate[:-2] if "--reference" in words else generate), *words.split())
    assert read_tree(tmp_path) == before


@pytest.mark.parametrize(
    "output",
    ["real/0/", "real/0/fake/", "real/0/fake.png", "real/0/%d/", "real/%d/", "real/", "link/fake/"],
)
def test_no_picture_joins_or_replaces_those_of_the_reference(program, generate, tmp_path, output):
    """A second run would take the first one's samples for real images."""
    program(*generate[:3], "--count", 9, "--seed", 1, "-o", "real/0/")
    (tmp_path / "link").symlink_to("real/0")
    before = read_tree(tmp_path)
    words = [*generate[:-1], "real/0", "--count", 9]
    assert "overlaps real/0" in program.fails(*words, "-o", output, *["--shard-size", 9] * ("%" in output))
    assert read_tree(tmp_path) == before
    assert scores_of(program, *words, "-o", "real/0/fake.tar", "-o", "real/fake/")["reference_count"] == 9


@pytest.mark.parametrize(("option", "ending"), [("--save-stats", "npz"), ("--save-features", "npy")])
def test_no_file_of_scores_replaces_a_shard(program, generate, tmp_path, option, ending):
    program(*generate[:3], "--count", 9, "--shard-size", 5, "-o", f"s%d.{ending}")
    before = read_tree(tmp_path)
    for command in [*generate, "--count", 9], ["score", "real.npy", "--features", "f.onnx"]:
        assert "a shard of" in program.fails(*command, option, f"s1.{ending}")
    assert read_tree(tmp_path) == before


def test_a_set_within_the_others_folder_is_refused(program, generate):
    program(*generate[:3], "--count", 9, "-o", "all/")
    program(*generate[:3], "--count", 7, "--seed", 1, "-o", "all/some/")
    for sets in ("all", "all/some"), ("all/some/", "./all"):
        assert "count in both sets" in program.fails("score", *sets, "--features", "f.onnx")
    program("score", "all", "--features", "f.onnx", "--save-stats", "all.npz")
    assert scores_of(program, "score", "all/some", "all.npz", "--features", "f.onnx")["reference_count"] == 16
    assert scores_of(program, "score", "all", "all/", "--features", "f.onnx")["fid"] == 0


def test_the_options_need_a_network(program):
    assert "--reference needs --features" in program.fails(
        "generate", "--count", 4, "--reference", "a", "-o", "a.npy"
    )

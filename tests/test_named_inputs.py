"""Named inputs, latent shapes and outputs in the program and in Python; noise; files that change."""

import contextlib
import json
import os

import numpy as np
import pytest

from seeded_latents import seeded_latents
from test_library import import_package
from waiting import running, wait_until

onnx = pytest.importorskip("onnx")

COUNT = 12
LATENTS = seeded_latents(0, range(COUNT), 4, "normal")
ATTRIBUTES = np.float32(np.random.default_rng(0).integers(0, 2, (COUNT, 3)))
NAMES = ["attrs0", "attrs1", "attrs2"]

# Each image is its own inputs: 4 values of the latent, 3 attributes, psi, the label and a step.
ECHO = """
echo (float[n, 4] z, int64[n] label, float[n, 3] attrs, float[n, 1] psi, int64[n, 1] step)
    => (float[n, 1, 2, 5] image, float[n, 1, 2, 5] negative)
    <float[5, 1] classes = {0, 1, 2, 3, 4}, int64[4] shape = {-1, 1, 2, 5}> {
    class = Gather(classes, label)
    steps = Cast<to = 1>(step)
    row = Concat<axis = 1>(z, attrs, psi, class, steps)
    image = Reshape(row, shape)
    negative = Neg(image)
}"""
ANY_SIDES = "sides (float[n, 2, h, w] z) => (float[n, 2, h, w] image) { image = Tanh(z) }"
NOISY = """
noisy (float[n, 1, 4, 6] z) => (float[n, 1, 4, 6] image) {
    noise = RandomNormalLike(z)
    image = Add(z, noise)
}"""
NORMALISED = """
normalised (float[n, 6] z) => (float[n, 1, 2, 3] image)
    <float tiny = {1e-8}, int64[4] shape = {-1, 1, 2, 3}> {
    squares = Mul(z, z)
    mean = ReduceMean<axes = [1]>(squares)
    safe = Add(mean, tiny)
    length = Sqrt(safe)
    unit = Div(z, length)
    image = Reshape(unit, shape)
}"""


def save(path, graph):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]>{graph}'), path)
    return ["generate", "--model", path, "--dtype", "float32"]


def inputs(**values):
    given = {"attrs": 0, "psi": 1, "step": 0} | values
    return [f"--input={name}={value}" for name, value in given.items() if value is not None]


def table(*rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


@pytest.fixture
def echo(tmp_path):
    np.save(tmp_path / "attrs.npy", ATTRIBUTES)
    return save(tmp_path / "echo.onnx", ECHO)


@pytest.fixture
def rows(program, tmp_path):
    def generate(*arguments, **settings):
        program(*arguments, "-o", "a.npy", **settings)
        images = np.load(tmp_path / "a.npy")
        return images.reshape(len(images), -1)

    return generate


def expected_rows(psi=0.5, step=-7):
    return np.column_stack([LATENTS, ATTRIBUTES, [psi] * COUNT, np.arange(COUNT) % 5, [step] * COUNT])


def test_numbers_and_files_reach_their_inputs(rows, echo, device, tmp_path):
    arguments = [*echo, *inputs(attrs="attrs.npy", psi=0.5, step=-7), "--devices", device, "--batch", 5]
    np.testing.assert_array_equal(rows(*arguments, "--save-latents", "z.npy"), expected_rows())
    np.testing.assert_array_equal(np.load(tmp_path / "z.npy"), LATENTS)
    chosen = rows(*arguments, "--latents", "z.npy", "--indices", "7,2", "--model-output", "negative")
    np.testing.assert_array_equal(chosen, -expected_rows()[[7, 2]])


@pytest.mark.parametrize("write", ["root", "ranks"])
@pytest.mark.parametrize("attributes", ["attrs.npy", 1])
def test_on_several_ranks(mpirun, echo, tmp_path, write, attributes):
    shards = ["--count", COUNT, "--shard-size", 2, "--batch", 2, "--write", write, "-o", "a%d.npy"]
    mpirun(3)(*echo, *inputs(attrs=attributes, psi=0.5, step=-7), "--devices", "cpu", *shards)
    found = np.concatenate([np.load(tmp_path / f"a{shard}.npy") for shard in range(6)]).reshape(COUNT, -1)
    expected = expected_rows()
    expected[:, 4:7] = 1 if attributes == 1 else ATTRIBUTES
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    "text",
    [
        table(*ATTRIBUTES),
        table(["smile", "hat", "beard"], *np.int8(ATTRIBUTES)),
        table(["id", "smile", "hat", "beard"], *np.column_stack([range(COUNT), ATTRIBUTES]).astype(int)),
        table(["note", *NAMES[::-1]], *[["x", *row[::-1]] for row in ATTRIBUTES]).replace(",", ";"),
    ],
)
def test_text_tables(rows, echo, text):
    np.testing.assert_array_equal(rows(*echo, *inputs(attrs="-"), input=text)[:, 4:7], ATTRIBUTES)


@pytest.mark.parametrize("text", ["1 0 0.5", "1\n0\n0.5\n", "[1, 0, 0.5]"])
def test_one_row_serves_all_images(rows, echo, text):
    assert rows(*echo, *inputs(attrs="-"), "--count", 2, input=text)[:, 4:7].tolist() == [[1, 0, 0.5]] * 2


def test_a_column_is_chosen_by_the_inputs_name(rows, echo):
    assert rows(*echo, *inputs(psi="-"), input="seed;psi;x\n7;0,5;1\n2;0,25;1\n")[:, 7].tolist() == [
        0.5,
        0.25,
    ]


def test_walks_take_rows_for_their_ends_or_for_their_images(rows, echo, tmp_path):
    np.save(tmp_path / "ends.npy", [1, 3])
    np.save(tmp_path / "steps.npy", [5, 0, 9])
    walk = [*echo, "--count", 2, "--interpolate", 3]
    assert rows(*walk, *inputs(psi="ends.npy", step="ends.npy"))[:, [7, 9]].T.tolist() == [
        [1, 2, 3],
        [1, 1, 1],
    ]
    assert rows(*walk, *inputs(psi="steps.npy"))[:, 7].tolist() == [5, 0, 9]


@pytest.mark.parametrize(
    ("given", "text", "cause"),
    [
        ({"psi": None}, "", "'psi' has no value"),
        ({"gamma": 1}, "", "gamma"),
        ({"step": 0.5}, "", "found 0.5 (input 'step' takes whole numbers"),
        ({"step": "-"}, "1\n16777217\n", "row 2: found 16777216"),
        ({"psi": "0,7"}, "", "0,7: cannot open"),
        ({"psi": "-"}, "0,5\n1,0\n", "line 1: found 2 values"),
        ({"attrs": "attrs.npy"}, "", "holds 12 rows for input 'attrs' (expected 1, or 2"),
        ({"attrs": "-"}, "0,1,1,0\n1,0,0,1\n", "line 1: found 4 values"),
        ({"attrs": "-"}, "0,1,2\n1,1,0\n1,0,0\n", "line 1: might be values or a header"),
        ({"attrs": "-"}, "a,b,c\n1,,0\n", "line 2: found an empty cell"),
    ],
)
def test_bad_values_are_refused(program, echo, given, text, cause):
    assert cause in program.fails(*echo, *inputs(**given), "--count", 2, "--discard", input=text)


def test_an_input_is_given_once(program, echo):
    assert "'psi': is given twice" in program.fails(
        *echo, *inputs(), "--input=psi=2", "--count", 1, "--discard"
    )


def test_inputs_are_protected_and_in_the_manifest(program, echo):
    assert "attrs.npy" in program.fails(*echo, *inputs(attrs="attrs.npy"), "-o", "attrs.npy")
    shards = [*echo, "--count", COUNT, "--shard-size", 6, "--resume", "-o", "a%d.npy"]
    for _ in range(2):
        program(*shards, *inputs(attrs="attrs.npy"))
    for other in inputs(attrs="attrs.npy", psi=0.9), inputs(attrs=1):
        assert "input" in program.fails(*shards, *other)
    assert "model-output" in program.fails(*shards, *inputs(attrs="attrs.npy"), "--model-output", "negative")


def test_symbolic_sides_come_from_the_option_or_the_npy_file(program, rows, tmp_path):
    model = save(tmp_path / "sides.onnx", ANY_SIDES)
    latents = np.float32(np.random.default_rng(1).normal(size=(3, 2, 5, 6)))
    expected = np.tanh(latents).transpose(0, 2, 3, 1).reshape(3, -1)
    np.save(tmp_path / "maps.npy", latents)
    np.save(tmp_path / "flat.npy", latents.reshape(3, -1))
    np.testing.assert_allclose(rows(*model, "--latents", "maps.npy"), expected, atol=1e-6)
    np.testing.assert_allclose(
        rows(*model, "--latents", "flat.npy", "--latent-shape", "2,5,6"), expected, atol=1e-6
    )
    assert "--latent-shape" in program.fails(*model, "--count", 1, "--discard")
    mismatch = program.fails(*model, "--latents", "maps.npy", "--latent-shape", "2,6,5", "--discard")
    assert "has shape (3, 2, 5, 6) (expected (N, 2, 6, 5)" in mismatch

    shards = [*model, "--count", 2, "--shard-size", 1, "--resume", "-o", "a%d.npy", "--latent-shape"]
    program(*shards, "2,5,6")
    assert "latent-shape" in program.fails(*shards, "2,6,5")


def test_noise_follows_the_seed_and_the_index_alone(rows, mpirun, tmp_path):
    model = [*save(tmp_path / "noisy.onnx", NOISY), "--devices", "cpu", "--truncate", 0]
    noise = rows(*model, "--seed", 3, "--count", COUNT)
    assert 0.8 < noise.std() < 1.2 and not np.array_equal(rows(*model, "--count", COUNT), noise)
    np.testing.assert_array_equal(rows(*model, "--seed", 3, "--seeds", "9,2"), noise[[9, 2]])
    np.save(tmp_path / "z.npy", np.ones((COUNT, 24)))
    for write in "root", "ranks":
        shards = ["--first", 4, "--shard-size", 1, "--batch", 1, "--write", write, "-o", f"{write}%d.npy"]
        mpirun(3)(*model, "--seed", 3, "--latents", "z.npy", *shards)
        found = [np.load(tmp_path / f"{write}{shard}.npy").ravel() for shard in range(COUNT - 4)]
        np.testing.assert_array_equal(found, noise[4:])
    assert json.loads((tmp_path / "root.npy.manifest.json").read_text())["settings"]["seed"] == "3"


def test_truncating_a_normalised_latent_is_refused(program, tmp_path):
    model = [*save(tmp_path / "normalised.onnx", NORMALISED), "--count", 1, "--discard"]
    assert "truncate would have no effect" in program.fails(*model, "--truncate", 0.7, "-q")
    program(*model, "--truncate", 1)


def test_in_python(echo, tmp_path, device):
    facegen = import_package()
    generator = facegen.Generator(
        tmp_path / "echo.onnx", inputs=["attrs", "psi", "step"], devices=device, batch=5
    )
    assert generator.inputs == {"attrs": 3, "psi": 1, "step": 1}
    given = {"attrs": ATTRIBUTES.astype(bool), "psi": 0.5, "step": [-7] * COUNT}
    images = generator.sample(COUNT, inputs=given, dtype="float32")
    np.testing.assert_array_equal(images.reshape(COUNT, -1), expected_rows())
    for wrong, cause in (
        ({"step": 0.5}, "whole"),
        ({"psi": np.nan}, "finite"),
        ({"attrs": ATTRIBUTES.T}, "shape"),
    ):
        with pytest.raises(facegen.InputError, match=cause):
            generator.sample(COUNT, inputs=given | wrong)

    save(tmp_path / "sides.onnx", ANY_SIDES)
    assert facegen.Generator(tmp_path / "sides.onnx", latent_shape=(2, 5, 6)).sample(1).shape == (1, 5, 6, 2)
    save(tmp_path / "normalised.onnx", NORMALISED)
    with pytest.raises(facegen.InputError, match="truncate would have no effect"):
        facegen.Generator(tmp_path / "normalised.onnx").sample(1, truncate=0.7, dtype="float32")


def open_once_read(pipe, process):
    assert process.poll() is None, process.stderr.read()
    with contextlib.suppress(OSError):
        return os.fdopen(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK), "w")


@pytest.mark.parametrize(
    ("change", "ranks"), [("rewritten", 0), ("cut short", 0), ("one value", 0), ("one value", 2)]
)
@pytest.mark.parametrize("changed", ["z.npy", "labels.npy", "attrs.npy"])
def test_a_file_that_changes_in_mid_run_is_an_error(program, mpirun, echo, tmp_path, changed, change, ranks):
    """The last input is a pipe, on which the program waits after it has checked the other files."""
    count, size = 6000, 200
    values = np.float32(np.random.default_rng(2).integers(0, 4, (count, 10)))
    files = {"z.npy": values[:, :4], "attrs.npy": values[:, 4:7], "labels.npy": values[:, 8]}
    values[:, 7], values[:, 9] = 1, 0
    for name, array in files.items():
        np.save(tmp_path / name, array)
    os.mkfifo(tmp_path / "pipe")
    arguments = [*echo, "--devices", "cpu", "--latents", "z.npy", "--labels", "labels.npy", "--batch", 50]
    arguments += ["--shard-size", size, "--resume", "--write", "ranks", "-o", "out/a%d.npy"]
    run = mpirun(ranks) if ranks else program
    with running(run.start(*arguments, *inputs(attrs="attrs.npy", step="pipe"))) as process:
        with wait_until(lambda: open_once_read(tmp_path / "pipe", process)) as pipe:
            before = (tmp_path / changed).stat()
            other = files[changed].copy()
            other[slice(None) if change == "rewritten" else 5000] += 1
            np.save(tmp_path / changed, other[:5000] if change == "cut short" else other)
            os.utime(tmp_path / changed, ns=(before.st_atime_ns, before.st_mtime_ns))
            pipe.write("0\n")
        errors = process.communicate(timeout=120)[1]
    assert process.returncode == 2 and f"{changed}: changed while the job was running" in errors

    def check_listed_shards():
        manifest = tmp_path / "out/a.npy.manifest.json"
        listed = json.loads(manifest.read_text())["shards"] if manifest.exists() else []
        for shard in listed:
            found = np.load(tmp_path / "out" / shard["file"]).reshape(size, -1)
            np.testing.assert_array_equal(found, values[shard["first"] :][:size])
        return len(listed)

    assert check_listed_shards() <= (0 if change == "rewritten" else 25)
    np.save(tmp_path / changed, files[changed])
    program(*arguments, *inputs(attrs="attrs.npy"))
    assert check_listed_shards() == count // size


CODES = """
codes (int64[n, 2, 3] codes) => (float[n, 2, 3, 1] image) <float[5, 1] book = {-1, -0.5, 0, 0.5, 1}> {
    image = Gather(book, codes)
}"""
ONE_HOT = """
hot (float[n, 3] z, float[n, 3] cond) => (float[n, 1, 2, 3] image) <int64[4] shape = {-1, 1, 2, 3}> {
    row = Concat<axis = 1>(z, cond)
    image = Reshape(row, shape)
}"""


def test_codes_are_latents_and_a_bad_index_is_named(program, rows, tmp_path):
    model, codes = save(tmp_path / "codes.onnx", CODES), np.random.default_rng(0).integers(0, 5, (4, 2, 3))
    np.save(tmp_path / "codes.npy", codes)
    np.testing.assert_array_equal(rows(*model, "--latents", "codes.npy"), codes.reshape(4, 6) / 2 - 1)
    for options, cause in [
        ("--count 2", "--latents"),
        ("--latents codes.npy --truncate 0.5", "cannot scale"),
        ("--latents codes.npy --interpolate 3", "cannot be interpolated"),
    ]:
        assert cause in program.fails(*model, *options.split(), "--discard")
    for bad in 5, -1, 0.5:
        text = table([1, 4, 0, 0, 2, 2], [0, 0, bad, 0, 0, 0])
        line = program.fails(*model, "--latents", "-", "--discard", input=text)
        assert f"row 2: found the index {bad} " in line and "0 to 4" in line

    facegen = import_package()
    generator = facegen.Generator(tmp_path / "codes.onnx")
    np.testing.assert_array_equal(generator(codes, dtype="float32")[..., 0], codes / 2 - 1)
    with pytest.raises(facegen.InputError, match="found the index 5"):
        generator(codes + 1, dtype="float32")
    with pytest.raises(facegen.InputError, match="no seed gives"):
        generator.sample(1, dtype="float32")


def test_a_named_index_is_checked(program, echo):
    assert "index 5 (input 'label'" in program.fails(*echo, *inputs(label=5), "--count", 1, "--discard")


def test_classes_say_that_a_vector_is_a_label(program, rows, tmp_path):
    model = [*save(tmp_path / "hot.onnx", ONE_HOT), "--count", 4]
    assert "--classes 3" in program.fails(*model, "--discard")
    expected = np.eye(3)[[0, 1, 2, 0]]
    np.testing.assert_array_equal(rows(*model, "--classes", 3)[:, 3:], expected)
    generator = import_package().Generator(tmp_path / "hot.onnx", class_count=3)
    np.testing.assert_array_equal(generator.sample(4, dtype="float32").reshape(4, 6)[:, 3:], expected)
    assert "takes no labels" in program.fails("generate", "--classes", 3, "--count", 1, "--discard")

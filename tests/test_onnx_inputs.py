"""Which input is the label, the latent or a named one, and which output is the image."""

import numpy as np
import pytest

from onnx_models import assert_close, check, generate, inspect, onnx, runtime_output
from onnx_tensors import Expressions

LABELS = np.array([4, 0, 2])


def with_vector(program, name, dtype=np.float32):
    graph = Expressions(6)
    vector = graph.further(name, dtype, 5).cast(np.float32)
    path = graph.ending_in((graph.z.dense(6, 3, 5, 7) + vector.dense(5, 3, 1, 1)).Tanh()).save(program.folder)
    return path, graph.latents()


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, np.float32) for name in ("cond", "c", "eps", "photo")] + [("attributes", np.int64)],
)
def test_vector_is_not_guessed_to_be_a_label(program, name, dtype):
    path, _ = with_vector(program, name, dtype)
    assert name in program.fails("generate", "--model", path, "--count", 2, "-o", "a.npz")
    assert not (program.folder / "a.npz").exists()


@pytest.mark.parametrize(
    ("name", "options"),
    [("y", ()), ("labels", ()), ("one_hot", ()), ("Class", ()), ("cond", ("--classes", 5))],
)
def test_vector_is_a_label_by_its_name_or_the_stated_classes(program, name, options):
    path, latents = with_vector(program, name)
    expected = runtime_output(path, z=latents, **{name: np.eye(5, dtype=np.float32)[LABELS]})
    assert_close(generate(program, path, latents, *options, labels=LABELS), expected)


@pytest.mark.parametrize(("name", "words"), [("cond", "no input is a label"), ("label", "has only 5")])
def test_stated_classes_that_do_not_fit_are_refused(program, name, words):
    assert words in program.fails("inspect", with_vector(program, name)[0], "--classes", 6)


def test_stated_classes_make_a_plain_number_the_label(program):
    graph = Expressions(6)
    number = graph.further("label", np.int64).cast(np.float32).Unsqueeze([1])
    path, latents = (
        graph.ending_in((graph.z + number).dense(6, 3, 5, 7)).save(program.folder),
        graph.latents(),
    )
    found = generate(program, path, latents, "--classes", 5, labels=LABELS)
    assert_close(found, runtime_output(path, z=latents, label=LABELS))


def test_label_that_is_joined_to_the_null_class(program):
    graph = Expressions(6, batch=1)
    rows = graph.call("Gather", graph.normal(6, 6), graph.further("label", np.int64).Concat([5], axis=0))
    given, null = rows.split(2, axis=0, num_outputs=2)
    path = graph.ending_in((graph.z + null + 4 * (given - null)).dense(6, 3, 5, 7)).save(program.folder)
    latents = graph.latents()
    assert_close(generate(program, path, latents, labels=[3]), runtime_output(path, z=latents, label=[3]))
    assert inspect(program, path)["classes"] == 5


def decoded(graph, codes):
    return graph.call("Gather", graph.normal(50, 4), codes).permute(0, 3, 1, 2).conv(4, 3).Tanh()


def test_latent_of_codes(program):
    graph = Expressions(5, 6)
    graph.inputs[0].type.tensor_type.elem_type = onnx.TensorProto.INT64
    path = graph.ending_in(decoded(graph, graph.z)).save(program.folder)
    codes = graph.random.integers(50, size=(3, 5, 6))
    assert_close(generate(program, path, codes), runtime_output(path, z=codes))
    assert "--latents" in program.fails("generate", "--model", path, "--count", 1, "-o", "a.npy")
    codes[1, 2, 3] = 50
    np.save(program.folder / "codes.npy", codes)
    line = program.fails("generate", "--model", path, "--latents", "codes.npy", "-o", "a.npy")
    assert "50" in line and "overflow" not in line


def test_code_outside_its_table_is_refused_in_a_named_input(program):
    graph = Expressions(3, 5, 6)
    image = (decoded(graph, graph.further("codes", np.int32, 5, 6)) + graph.z).Tanh()
    np.save(program.folder / "codes.npy", np.full((1, 30), 77))
    settings = ["--input", "codes=codes.npy", "--count", 1, "-o", "a.npy"]
    line = program.fails("generate", "--model", graph.ending_in(image).save(program.folder), *settings)
    assert "77" in line and "overflow" not in line


def test_video_of_one_frame_is_an_image(program):
    graph = Expressions(6)
    path, latents = graph.ending_in(graph.z.dense(6, 3, 1, 5, 7)).save(program.folder), graph.latents()
    assert_close(generate(program, path, latents), runtime_output(path, z=latents)[:, :, 0])


@pytest.mark.parametrize("index", [np.int64(0), [0]], ids=["number", "list"])
def test_graph_that_returns_the_first_image_of_its_batch(program, index):
    graph = Expressions(6)
    path = graph.ending_in(graph.z.dense(6, 3, 5, 7).Gather(index)).save(program.folder)
    latents = graph.latents()
    expected = [runtime_output(path, z=latent[None]).reshape(3, 5, 7) for latent in latents]
    assert_close(generate(program, path, latents), np.stack(expected))


def test_first_output_is_not_taken_where_another_is_a_larger_image(program):
    graph = Expressions(6)
    preview = graph.z.dense(6, 3, 5, 5)
    image = preview.Resize("", [1.0, 1.0, 2.0, 2.0])
    check(program, graph.ending_in(preview))
    model = graph.model()
    model.graph.output.append(onnx.helper.make_tensor_value_info(image.name, 1, ["N", 3, 10, 10]))
    onnx.save(model, program.folder / "two.onnx")
    assert "--model-output" in program.fails("inspect", "two.onnx")
    for output in (preview, image):
        program("inspect", "two.onnx", "--model-output", output.name)

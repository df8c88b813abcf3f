"""generate --images: the model gets Pillow's pixels, and the outputs keep the pictures' names."""

import io
import json
import zipfile

import numpy as np
import pytest
from PIL import Image

from feature_networks import random_images
from small_models import read_picture, read_tar, read_tree, visible
from test_image_sources import encoded, store

IMAGES = random_images(5, shape=(6, 10, 3))
STEMS = ['a "1"', "b/c/é 猫", "b/d.e", "m", "z"]
FILES = {f"{stem}.PNG": encoded(image) for stem, image in reversed(list(zip(STEMS, IMAGES, strict=True)))}
NEGATED = {f"{stem}.png": 255 - image for stem, image in zip(STEMS, IMAGES, strict=True)}


def save_network(path, sides=(3, "h", "w"), operator="Neg", constant=None, element="FLOAT"):
    onnx = pytest.importorskip("onnx")
    helper = onnx.helper
    constants = [] if constant is None else [onnx.numpy_helper.from_array(constant, "c")]
    nodes = [
        helper.make_node("Cast", ["x"], ["real"], to=onnx.TensorProto.FLOAT),
        helper.make_node(operator, ["real", *(tensor.name for tensor in constants)], ["y"]),
    ]
    inputs = [helper.make_tensor_value_info("x", getattr(onnx.TensorProto, element), ["n", *sides])]
    outputs = [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)]
    graph = helper.make_graph(nodes, "network", inputs, outputs, constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return ["generate", "--model", path]


@pytest.fixture
def negate(tmp_path):
    return save_network(tmp_path / "negate.onnx")


def assert_negated(files):
    pictures = {name: content for name, content in files.items() if name.endswith(".png")}
    assert pictures.keys() == NEGATED.keys()
    for name, content in pictures.items():
        np.testing.assert_array_equal(read_picture(io.BytesIO(content)), NEGATED[name])


@pytest.mark.parametrize("source", ["set", "set.zip", "set.tgz"])
def test_outputs_keep_the_names(program, negate, tmp_path, source, device):
    words = [*negate, "--devices", device, "--images", store(tmp_path / source, FILES)]
    for _ in "new", "replaced":
        program(*words, "-o", "out/", "-o", "out.tar", "-o", "out.zip", "-o", "out.npy")
    assert_negated(visible(read_tree(tmp_path / "out")))
    assert_negated(read_tar(tmp_path / "out.tar"))
    with zipfile.ZipFile(tmp_path / "out.zip") as archive:
        assert_negated({name: archive.read(name) for name in archive.namelist()})
        assert [json.loads(line)["file_name"] for line in archive.open("metadata.jsonl")] == list(NEGATED)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), 255 - IMAGES)


def test_parts_fill_one_folder_and_other_pictures_are_refused(program, negate, tmp_path):
    words = [*negate, "--images", store(tmp_path / "set", FILES), "-o", "out/"]
    program(*words, "--first", 2)
    program(*words, "--count", 2)
    assert_negated(visible(read_tree(tmp_path / "out")))
    (tmp_path / "out/b/other.png").write_bytes(b"")
    assert "other.png" in program.fails(*words)


@pytest.mark.parametrize("write", ["root", "ranks"])
def test_ranks_and_resuming(program, mpirun, negate, tmp_path, write):
    words = [
        *negate,
        "--images",
        store(tmp_path / "set", FILES),
        "--shard-size",
        1,
        "--resume",
        "--write",
        write,
        "-o",
        "s%d.tar",
    ]
    mpirun(3)(*words)
    (tmp_path / "s1.tar").unlink()
    assert json.loads(mpirun(2)(*words, "--json").stdout)["images"] == 1
    assert_negated(
        {name: file for shard in tmp_path.glob("s?.tar") for name, file in read_tar(shard).items()}
    )
    (tmp_path / "set/m.PNG").write_bytes(FILES["z.PNG"])
    assert "images" in program.fails(*words)


@pytest.mark.parametrize(
    ("sides", "element", "words", "convert"),
    [
        ((3, 6, 10), "FLOAT", [], lambda x: x / 127.5 - 1),
        (("h", "w", 3), "FLOAT", ["--input-range", "0,1"], lambda x: x / 255),
        (("h", "w", 3), "UINT8", [], lambda x: x),
        (
            (1, "h", "w"),
            "FLOAT",
            ["--input-range", "0,255"],
            lambda x: np.asarray(Image.fromarray(x).convert("L"))[..., None],
        ),
    ],
)
def test_layouts_and_ranges(program, tmp_path, sides, element, words, convert):
    np.savez(tmp_path / "a.npz", IMAGES)
    negate = save_network(tmp_path / "n.onnx", sides, element=element)
    program(*negate, "--images", "a.npz", *words, "--indices", "3,1", "--dtype", "float32", "-o", "out.npy")
    np.testing.assert_allclose(
        -np.load(tmp_path / "out.npy"), [convert(IMAGES[i]) for i in (3, 1)], atol=1e-7
    )


def test_an_encoders_latents_go_to_shards(program, tmp_path, device):
    kernel = np.float32(np.random.default_rng(0).normal(size=(16, 3, 1, 1)))
    encoder = [
        *save_network(tmp_path / "e.onnx", (3, 6, 6), "Conv", kernel),
        "--devices",
        device,
        "--images",
        store(tmp_path / "set", FILES),
    ]
    assert "--crop" in program.fails(*encoder, "--dtype", "float32", "-o", "z.npy")
    assert "no image" in program.fails(*encoder, "--crop", 6, "-o", "z.npy")
    program(*encoder, "--crop", 6, "--dtype", "float32", "--shard-size", 3, "-o", "z%d.npy")
    expected = np.einsum("nhwc,kc->nkhw", IMAGES[:, :, 2:8] / 127.5 - 1, kernel[..., 0, 0])
    np.testing.assert_allclose(
        np.concatenate([np.load(tmp_path / f"z{i}.npy") for i in (0, 1)]), expected, atol=3e-4
    )


@pytest.mark.parametrize(
    ("name", "output", "message"),
    [
        ("../up.png", "out/", "could lead out"),
        ("a/../../up.png", "out.zip", "could lead out"),
        ("m.jpg", "out/", "two pictures"),
        ("x" * 96 + ".png", "out.tar", "95 bytes"),
        ("x" * 201 + ".png", "out/", "200 bytes"),
        ("two\nlines.png", "out.zip", "printable"),
    ],
)
def test_names_that_cannot_be_kept(program, negate, tmp_path, name, output, message):
    store(tmp_path / "set.zip", FILES | {name: FILES["z.PNG"]})
    before = read_tree(tmp_path)
    assert message in program.fails(*negate, "--images", "set.zip", "-o", output)
    assert read_tree(tmp_path) == before
    program(*negate, "--images", "set.zip", "-o", "out.npy")


@pytest.mark.parametrize("output", ["set/", "set/new/deeper/", "./", "link/", "set/m.PNG"])
def test_the_inputs_are_never_replaced_or_added_to(program, negate, tmp_path, output):
    store(tmp_path / "set", FILES)
    (tmp_path / "link").symlink_to("set")
    before = read_tree(tmp_path)
    assert "overlaps" in program.fails(*negate, "--images", "set", "-o", output)
    assert read_tree(tmp_path) == before


def test_no_shard_replaces_the_folder_of_the_inputs(program, negate, tmp_path):
    store(tmp_path / "s0", FILES)
    before = read_tree(tmp_path)
    assert "overlaps" in program.fails(*negate, "--images", "s0", "--shard-size", 99, "-o", "s%d/")
    assert read_tree(tmp_path) == before


def test_an_input_archive_is_not_replaced_and_a_damaged_picture_shows_first(program, negate, tmp_path):
    assert "set.zip" in program.fails(
        *negate, "--images", store(tmp_path / "set.zip", FILES), "-o", "set.zip"
    )
    store(tmp_path / "set", FILES | {"zz.png": b"?"})
    assert "zz.png" in program.fails(*negate, "--images", "set", "--shard-size", 1, "-o", "s%d.npy")
    assert not list(tmp_path.glob("s*.npy*"))

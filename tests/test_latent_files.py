"""Latent files as people save them: each gives the right values, or an error with line and cause."""

import gzip
import io
import json
import textwrap

import numpy as np
import pytest

from conftest import ROOT
from small_models import save_model

LATENTS = np.float32(np.random.default_rng(1).uniform(-1, 1, (3, 100)).round(6))
ROWS = [[f"{value:.6f}" for value in row] for row in LATENTS]
NAMES = [f"z{column}" for column in range(100)]


def table(rows=ROWS, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def indexed(names, rows=ROWS):
    return [[str(name), *row] for name, row in zip(names, rows, strict=True)]


def changed(row, column, text):
    rows = [list(each) for each in ROWS]
    rows[row][column] = text
    return rows


def savetxt(array=LATENTS, **settings):
    text = io.StringIO()
    np.savetxt(text, array, **settings)
    return text.getvalue()


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def npz(*arrays, save=np.savez):
    file = io.BytesIO()
    save(file, *arrays)
    return file.getvalue()


def safetensors(kind, *arrays):
    header, start = {"__metadata__": {"format": "pt"}}, 0
    for number, array in enumerate(arrays):
        header[f"z{number}"] = {
            "dtype": kind,
            "shape": array.shape,
            "data_offsets": [start, start + array.nbytes],
        }
        start += array.nbytes
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + b"".join(array.tobytes() for array in arrays)


COURSE = "3\n" + table(separator=" ")
GERMAN = table(separator=";").replace(".", ",")

READABLE = {
    "course": COURSE,
    "one line": " ".join(COURSE.split()),
    "one value a line": "\n".join(COURSE.split()),
    "wrapped with its count": textwrap.fill(COURSE, 72, break_on_hyphens=False),
    "wrapped below its count": "3\n" + textwrap.fill(table(separator=" "), 72, break_on_hyphens=False),
    "tabs and blanks": COURSE.replace(" ", " \t ").replace("\n", " \n\n"),
    "double tabs": COURSE.replace(" ", "\t\t"),
    "savetxt": savetxt(),
    "savetxt with comments": savetxt(delimiter=", ", header="seed 1, run 2\nz", footer="end"),
    "savetxt with an index": savetxt(np.column_stack([range(3), LATENTS])),
    "header": table([NAMES, *ROWS]),
    "numbered header": table([[str(column + 1) for column in range(100)], *ROWS]),
    "numbered header with points": savetxt(np.vstack([range(100), LATENTS])),
    "title, count and header": "Latents of run 7, 2024\n\n3\n" + table([NAMES, *ROWS]),
    "padded by a spreadsheet": table([["3"] + [""] * 99, ROWS[0], [""] * 100, *ROWS[1:]]),
    "placed at B2": ",,,\n" + table([["", *row, ""] for row in ROWS]),
    "shuffled index": table(indexed([7, 2, 5])),
    "count and index": "3\n" + table(indexed([1, 2, 3]), " "),
    "named rows": table([["name", *NAMES], *indexed(['"Ann, 2"', "Bo's face", "é"])]),
    "quoted": table([[f'"{cell}"' for cell in row] for row in [NAMES, *ROWS]]),
    "comments": "# a\n% b\n" + table(end=" # one, two\n// c\n"),
    "python list": table([["[" + row[0], *row[1:-1], row[-1] + "],"] for row in ROWS], ", "),
    "semicolons": "sep=;\n" + table(separator=";"),
    "decimal commas": GERMAN,
    "decimal commas and tabs": GERMAN.replace(";", "\t"),
    "decimal commas and blanks": "3\n" + GERMAN.replace(";", " "),
    "quoted decimal commas": table([['"' + cell.replace(".", ",") + '"' for cell in row] for row in ROWS]),
    "typographic signs": COURSE.replace("-", "\u2212").replace(" ", "\u00a0"),
    "crlf": COURSE.replace("\n", "\r\n"),
    "cr": table(end="\r"),
    "byte-order mark": COURSE.encode("utf-8-sig"),
    "utf-16": table([NAMES, *ROWS], "\t", "\r\n").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + GERMAN).encode("utf-16-be"),
    "utf-16 without a mark": COURSE.encode("utf-16-le"),
    "latin-1": ("Größe\n" + GERMAN).encode("latin-1"),
    "safetensors": safetensors("F32", LATENTS),
    "npz": npz(LATENTS),
    "compressed npz": npz(np.float64(LATENTS), save=np.savez_compressed),
    "npy": npy(LATENTS),
    "npy version 3": npy(LATENTS, (3, 0)),
    "npy big-endian": npy(LATENTS.astype(">f4")),
    "npy float64 in Fortran order": npy(np.asfortranarray(LATENTS.astype(">f8"))),
    "npy for a convolution": npy(np.asfortranarray(LATENTS.reshape(3, 100, 1, 1))),
}

WIDE = [[*row, *row[:28]] for row in ROWS]

REFUSED = {
    "empty": ("", "holds no numbers"),
    "only a header": (table([NAMES]), "holds no numbers"),
    "too few rows": ("4" + COURSE[1:], "line 1: found '4' above 3 rows"),
    "too many rows": ("2" + COURSE[1:], "line 1: found '2' above 3 rows"),
    "only a count": ("3\n", "above 0 rows"),
    "huge count": ("9" * 30 + COURSE[1:], "above 3 rows"),
    "zero count": ("0" + COURSE[1:], "line 1: found '0'"),
    "negative count": ("-" + COURSE, "line 1: found '-3'"),
    "cut short": (COURSE.rsplit(" ", 5)[0], "line 4: found 95 values (expected 100"),
    "wrapped and cut short": ("\n".join(COURSE.split()[:-5]), "line 296: ends after 295 values"),
    "too wide": (table(WIDE), "line 1: found 128 values (expected 100"),
    "too wide under a count": ("3\n" + table(WIDE, " "), "line 2: found 128 values"),
    "twice as wide": ("3\n" + table([row + row for row in ROWS], " "), "line 2: found 200 values"),
    "half as wide": (table([row[:50] for row in ROWS[:2]], " "), "line 1: found 50 values"),
    "one more that is no index": (table([[*row, "1"] for row in ROWS]), "line 1: found 101 values"),
    "an index and one too few": (
        table(indexed(range(3), [row[1:] for row in ROWS])),
        "an index and 99 values",
    ),
    "transposed": (savetxt(LATENTS.T), "line 1: found 3 values"),
    "a row without its index": (table([*indexed([0, 1], ROWS[:2]), ROWS[2]]), "line 3: found 100 values"),
    "nan": (table(changed(1, 4, "NaN")), "line 2, value 5: found 'NaN'"),
    "overflow": (table(changed(0, 0, "1e39")), "line 1, value 1: found '1e39'"),
    "a slip in the first row": (table(changed(0, 7, "0.1x")), "line 1, value 8: found '0.1x'"),
    "a slip in the first cell": (table(changed(0, 0, "O.5")), "line 1, value 1: found 'O.5'"),
    "a spreadsheet's error": (table(changed(1, 0, "#N/A")), "line 2, value 1: found '#N/A'"),
    "an empty cell": (table(indexed(range(3), changed(2, 9, ""))), "line 3: found an empty cell"),
    "a footer": (table() + "Total\n", "line 4, value 1: found 'Total'"),
    "both decimal marks": (table(changed(2, 3, "1,234"), ";"), "line 3: found '1,234'"),
    "commas for both": ("3\n" + table().replace(".", ","), "line 2: found 200 values"),
    "Git LFS": ("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n", "Git LFS pointer"),
    "gzip": (gzip.compress(COURSE.encode()), "gzip"),
    "npz of two arrays": (npz(LATENTS, LATENTS), "not a whole .npz of one array"),
    "safetensors of two": (safetensors("F32", LATENTS, LATENTS), "holds 2 tensors"),
    "safetensors of bytes": (safetensors("F8_E4M3", np.zeros((3, 100), "u1")), "F8_E4M3"),
    "npz cut short": (npz(LATENTS)[:900], "not a whole .npz"),
    "npz damaged": (npz(LATENTS).replace(LATENTS[1, :2].tobytes(), bytes(8)), "damaged"),
    "npy too wide": (npy(np.zeros((3, 128), "f4")), "shape (3, 128) (expected (N, 100)"),
    "npy of squares": (npy(np.zeros((3, 10, 10), "f4")), "shape (3, 10, 10)"),
    "npy without rows": (npy(LATENTS[:0]), "shape (0, 100)"),
    "npy of integers": (npy(np.zeros((3, 100), "i8")), "integers"),
    "npy of objects": (npy(np.array([None])), "type '|O'"),
    "npy with nan": (npy(np.where(LATENTS[2, 5] == LATENTS, np.nan, LATENTS)), "[2, 5] is NaN"),
    "npy cut short": (npy(LATENTS)[:-1], "cut short"),
    "npy twice": (npy(LATENTS) * 2, "expected one array"),
    "npy that claims much": (
        npy(LATENTS).replace(b"(3, 100), }" + b" " * 18, b"(%d, 100), }" % 2**62),
        "cut short",
    ),
    "npy with a huge header": (b"\x93NUMPY\2\0\xff\xff\xff\xff", "the limit is"),
}


@pytest.fixture(scope="module")
def generate(tmp_path_factory):
    """The words before a file of latents. The model has the bundled network's latent, and loads at once."""
    model = save_model(tmp_path_factory.mktemp("model") / "small.onnx", latent_size=100)
    return [*model, "--discard", "--save-latents", "used.npy", "--latents"]


@pytest.fixture
def latents_of(program, generate, tmp_path):
    def read(content, *arguments):
        (tmp_path / "z").write_bytes(content.encode() if isinstance(content, str) else content)
        errors = program(*generate, "z", *arguments, env={"LC_ALL": "de_DE.UTF-8"}).stderr
        assert "warning" not in errors
        return np.load(tmp_path / "used.npy")

    return read


@pytest.mark.parametrize("form", READABLE)
def test_form_gives_the_same_latents(latents_of, form):
    np.testing.assert_array_equal(latents_of(READABLE[form]), LATENTS)


@pytest.mark.parametrize("form", REFUSED)
def test_fault_is_named(program, generate, tmp_path, form):
    content, cause = REFUSED[form]
    (tmp_path / "z").write_bytes(content.encode() if isinstance(content, str) else content)
    line = program.fails(*generate, "z")
    assert line.startswith("facegen: z: ") and cause in line
    assert [path.name for path in tmp_path.iterdir()] == ["z"]


@pytest.mark.parametrize(
    "settings",
    [{}, {"index": False}, {"header": False}, {"sep": "\t"}, {"sep": ";", "decimal": ","},
     {"index_label": "id"}, {"quoting": 1}, {"sep": " "}],
    ids=str,
)  # fmt: skip
def test_pandas(latents_of, settings):
    pandas = pytest.importorskip("pandas")
    np.testing.assert_array_equal(latents_of(pandas.DataFrame(LATENTS).to_csv(**settings)), LATENTS)


@pytest.mark.parametrize(
    "save", [npy, savetxt, lambda z: savetxt(z[None]), lambda z: "1 " + savetxt(z[None])]
)
def test_single_vector(latents_of, save):
    np.testing.assert_array_equal(latents_of(save(LATENTS[0])), LATENTS[:1])


@pytest.mark.parametrize("order", "<>")
def test_float16_is_exact(latents_of, order):
    halves = np.float16(LATENTS * np.logspace(-8, 1, 100)).astype(order + "f2")
    np.testing.assert_array_equal(latents_of(npy(halves)), halves)


def test_digits_round_to_the_nearest_float32(latents_of):
    random = np.random.default_rng(2)
    values = random.normal(size=2000) * 10.0 ** random.integers(-12, 2, 2000)
    cells = [f"{value:.{random.integers(1, 14)}{'feE'[i % 3]}}" for i, value in enumerate(values)]
    expected = np.float32([float(cell) for cell in cells]).reshape(20, 100)
    np.testing.assert_array_equal(latents_of("20 " + " ".join(cells)), expected)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_characters_across_the_ends_of_buffers(latents_of, encoding):
    text = ("600\n" + "\n".join(COURSE.split()[1:] * 200)).replace("-", "\u2212").replace("\n", "\r\n")
    np.testing.assert_array_equal(latents_of(text.encode(encoding)), np.tile(LATENTS, (200, 1)))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_longer_than_a_buffer(latents_of, save):
    latents = np.float32(np.random.default_rng(4).normal(size=(300, 100)) * (np.arange(300) < 150)[:, None])
    np.testing.assert_array_equal(latents_of(npz(latents, save=save)), latents)


def test_bfloat16_is_exact(latents_of):
    bits = np.tile(LATENTS, (100, 1)).view("u4") >> 16
    np.testing.assert_array_equal(latents_of(safetensors("BF16", np.uint16(bits))), (bits << 16).view("f4"))


def test_npy_on_standard_input(program, generate, tmp_path):
    program(*generate, "-", input=npy(LATENTS))
    np.testing.assert_array_equal(np.load(tmp_path / "used.npy"), LATENTS)


def test_rows_can_be_chosen_and_scaled(latents_of, program, generate):
    np.testing.assert_array_equal(
        latents_of(COURSE, "--indices", "2,0", "--truncate", 0.5), LATENTS[[2, 0]] / 2
    )
    np.testing.assert_array_equal(latents_of(COURSE, "--first", 1), LATENTS[1:])
    assert "holds latents 0 to 2" in program.fails(*generate, "z", "--count", 4)


def test_what_is_no_latent_file_is_named(program, generate):
    assert "No such file" in program.fails(*generate, "missing.txt")
    assert "is a directory" in program.fails(*generate, ".")
    assert "is a device" in program.fails(*generate, "/dev/zero")
    assert "swapped" in program.fails(*generate, ROOT / "data/network.bin")

"""Titles, headers, totals and extra columns in text tables: read right, or refused by line."""

import numpy as np
import pytest

from small_models import save_model

LATENTS = np.float32(np.random.default_rng(3).normal(size=(4, 8)).round(3))
ROWS = [[f"{value:.3f}" for value in row] for row in LATENTS]
NAMES = [f"z{column}" for column in range(8)]
NUMBERS = [str(column) for column in range(8)]
ORDER = [3, 0, 7, 1, 2, 6, 5, 4]
SUMS = [f"{value:.3f}" for value in LATENTS.sum(axis=0)]


def table(*rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def framed(before, after=()):
    """The rows, between the cells given for each."""
    return [[before[i], *row, *after[i : i + 1]] for i, row in enumerate(ROWS)]


def reordered(*rows):
    return [[row[column] for column in ORDER] for row in rows]


NUMBERED = [["id", *NAMES], *framed(range(4))]
NOTES = ['"a, ""b"", c"', "", "7", "kept"]

READ = {
    "title": table(["Run 7"], *ROWS),
    "many titles": table(*[[word] for word in "abcde"], *ROWS),
    "title and an empty row": table(["Run 7", *[""] * 7], [""] * 8, *ROWS, [""] * 8),
    "header": table(NAMES, *ROWS),
    "numbered header": table(NUMBERS, *ROWS),
    "index without a header": table(*framed([5, 2, 9, 1])),
    "extra columns": table(["name", *NAMES, "note"], *framed("abcd", NOTES)),
    "names like comments": table(["name", *NAMES], *framed(["#a", "%20b", "//srv/c", '"# d"']), ["# end"]),
    "names like comments without a header": table(*framed(["#a", "b", "%c", "d #4"])),
    "numbers beside them": table(["x", *NAMES, "y"], *framed([0.5] * 4, [1.5] * 4)),
    "label beside numbered names": table(["", *NUMBERS, "label"], *framed(range(4), [3] * 4)),
    "index last": table([*NAMES, "id"], *[[*row, i] for i, row in enumerate(ROWS)]),
    "plain names and a seed": table([*"abcdefgh", "seed"], *[[*row, 7] for row in ROWS]),
    "reordered": table(*reordered(NAMES, *ROWS)),
    "reordered numbers": table(*reordered(NUMBERS, *ROWS), separator="\t"),
    "reordered in a comment": "# " + table(*reordered(NAMES, *ROWS), separator=" "),
    "two sets of names": table([f"w{i}" for i in range(8)] + NAMES, *[[0] * 8 + row for row in ROWS]),
    "R's header": table(NAMES, *framed([f'"{i}"' for i in range(1, 5)]), separator=" "),
    "plain names and a note": table([*"abcdefgh", "Note"], *[[*row, "x"] for row in ROWS]),
    "row in a comment": table(ROWS[0], ["#" + SUMS[0], *SUMS[1:]], *ROWS[1:]),
    "empty row that the count excludes": table([4], ROWS[0], [""] * 8, *ROWS[1:]),
}

REFUSED = {
    "empty row": (table(ROWS[0], [""] * 8, *ROWS[1:]), "line 2: found an empty row"),
    "empty first row": (table([""] * 8, *ROWS), "line 1: found an empty row"),
    "empty row under a header": (table(NAMES, [""] * 8, *ROWS), "line 2: found an empty row"),
    "rows beyond the count": (table([4], *ROWS, SUMS), "line 1: found '4' above 5 rows"),
    "a score for a value": (table([*NAMES[:7], "score"], *ROWS), "line 1: 'score' names no value"),
    "a stranger among the names": (table([*NAMES[:7], "age"], *ROWS), "line 1: 'z0' starts columns"),
    "units under the header": (table(NAMES, ["float"] * 8, *ROWS), "line 2, value 1: found 'float'"),
    "comment or row": (table(["id", *NAMES], *framed(["a", "# b", "c", "d"])), "line 3: might be a comment"),
    "first row missing": (table(["NA"] * 8, *ROWS), "line 1, value 1: found 'NA'"),
    "first row missing under a header": (table(NAMES, ["null"] * 8, *ROWS), "line 2, value 1: found 'null'"),
    "first row partly missing": (table(["?"] * 7 + [1], *ROWS), "line 1, value 1"),
    "first row failed": (table(["error"] * 8, *ROWS), "line 1, value 1: found 'error'"),
    "first row empty but for its index": (
        table(NUMBERED[0], [1] + [""] * 8, *NUMBERED[1:]),
        "line 2: found an",
    ),
    "first row empty but for its name": (
        table(NUMBERED[0], ["a"] + [""] * 8, *NUMBERED[1:]),
        "line 2: found an",
    ),
    "a spreadsheet's error": (table(ROWS[0], ["#WERT!"] * 8), "line 2, value 1: found '#WERT!'"),
    "joined": (table(NUMBERS, *ROWS, NUMBERS, *ROWS), "line 6: found a header"),
    "joined with an index": (table(["", *NUMBERS], *NUMBERED[1:]) * 2, "line 6: found a header"),
    "joined after no header": (table(*ROWS, NUMBERS, *ROWS), "line 5: found a header"),
    "joined with names": (table(NAMES, *ROWS) * 2, "line 6, value 1: found 'z0'"),
    "total": (table(*NUMBERED, ["Total", *ROWS[0]]), "line 6: the row that starts 'Total'"),
    "total in another language": (table(*NUMBERED, ["Yhteensä", *ROWS[0]]), "line 6: the row that starts"),
    "mean without a name": (table(*NUMBERED, ["", *ROWS[0]]), "line 6: the row that starts"),
    "mean among names": (table(*framed(["a", "b", "Mean:", "c"])), "line 3: the row that starts 'Mean:'"),
    "a cell short": (table([*NAMES, "score"], [*ROWS[0], 1], [*ROWS[1][1:], 1]), "line 3: found 8 cells"),
    "a cell more": (table([*NAMES, "score"], [*ROWS[0], 1], [0, *ROWS[1], 1]), "line 3: found 10 cells"),
    "a seed for a value": (table(["seed", *NAMES[1:]], *[[7, *row[1:]] for row in ROWS]), "'seed' names no"),
    "two sets of names": (
        table([f"{name}{i}" for name in "uv" for i in range(8)], ROWS[0] * 2),
        "'v0' starts a second set",
    ),
    "a blanked block": (table(ROWS[0]) + "\0" * 512 + table(ROWS[1]), "binary"),
}

LABELS_READ = [
    *[f"file,label\na.png,3\n{name},1\nc.png,4\n" for name in ("#b.png", "%20b.png", "//srv/b.png")],
    "file,label\n//srv/a.png,3\n//srv/b.png,1\n//srv/c.png,4\n",
    "label,file\n3,#a.png\n1,%b.png\n4,c #1.png\n",
    "#a.png 3\nb.png 1\nc.png 4\n",
    "# The labels of run 7\n3\n1 # a cat\n4\n\n",
    "label\r\r\n3\r\r\n1\r\r\n4\r\r\n",
    "Labels of run 7\nlabel\n3\n1\n4\n",
    "label,seed\n3,7\n1,2\n4,0\n",
    "seed;Label\n7;3\n2;1\n0;4\n",
    "file,class,class_id,score\na.png,cat,3,0.5\nb.png,dog,1,0.1\nc.png,,4,\n",
    "digit,seed\n3,7\n1,2\n4,0\n",
    "# label seed\n3 7\n1 2\n4 0\n",
    "Labels\nid,digit\n9,3\n2,1\n5,4\n",
    table([*NUMBERS, "label"], *[[*row, label] for row, label in zip(ROWS, [3, 1, 4], strict=False)]),
]

LABELS_REFUSED = {
    'label\n3\n""\n4\n': "line 3: found an empty row",
    'label\n3\n4\n""\n': "line 4: found an empty row",
    "3\n\n4\n": "line 2: found an empty row",
    "unknown\n1\n4\n": "line 1, value 1: found 'unknown'",
    "label\nunknown\n4\n": "line 2, value 1: found 'unknown'",
    "a.png,unknown\nb.png,4\n": "line 1, value 2: found 'unknown'",
    "file,label\na.png,3\n#b.png,\n": "line 3: found an empty cell",
    "id\n0\n1\n": "line 1: 'id' names no value",
    "2\n0\n1\n": "line 1: might be a value, or a count",
    "id,label\n0,\n1,\n2,\n": "line 2: found an empty cell in column 2",
    "id,digit\n0,\n1,\n2,\n": "line 2: found an empty cell in column 2",
    ",3\n1,\n,4\n": "line 2: found an empty cell",
    "3,7\n1,2\n4,0\n": "line 1: found 2 values",
    "label\nNA\n1\n4\n": "line 2, value 1: found 'NA'",
    "label\ncat\n1\n4\n": "line 2, value 1: found 'cat'",
    "3\nNA\n4\n": "line 2, value 1: found 'NA'",
    "3\n1,4\n": "line 2: found 2 values",
    ",0\n0,3\n,0\n0,1\n": "line 3: found a header",
    "id,label\n0,3\n1,1\nTotal,4\n": "line 4: the row that starts 'Total'",
}


@pytest.fixture
def small(tmp_path):
    return [*save_model(tmp_path / "small.onnx", classes=10), "-o", "a.npz", "--save-latents", "used.npy"]


@pytest.mark.parametrize("form", READ)
def test_the_values_are_found(program, small, tmp_path, form):
    program(*small, "--latents", "-", input=READ[form])
    np.testing.assert_array_equal(np.load(tmp_path / "used.npy"), LATENTS)


@pytest.mark.parametrize("form", REFUSED)
def test_what_might_be_misread_is_refused(program, small, form):
    text, cause = REFUSED[form]
    assert cause in program.fails(*small, "--latents", "-", input=text)


@pytest.mark.parametrize("text", LABELS_READ)
def test_the_header_names_the_labels(program, small, tmp_path, text):
    program(*small, "--labels", "-", input=text)
    assert np.load(tmp_path / "a.npz")["arr_1"].tolist() == [3, 1, 4]


@pytest.mark.parametrize("text", LABELS_REFUSED)
def test_doubtful_labels_are_refused(program, small, text):
    assert LABELS_REFUSED[text] in program.fails(*small, "--labels", "-", input=text)


def test_the_runs_count_shows_that_a_first_label_is_no_count(program, small, tmp_path):
    program(*small, "--labels", "-", "--count", 3, input="2\n0\n1\n")
    assert np.load(tmp_path / "a.npz")["arr_1"].tolist() == [2, 0, 1]


def test_random_layouts_are_read_right_or_refused(program, small, tmp_path):
    """Whole tables are read; one with a cell emptied or removed never gives other latents."""
    random = np.random.default_rng(0)
    extras = {"id": range(4), "note": NOTES, "score": [0.5, 1.5, -2, 3], "label": [3, 1, 4, 1]}
    for turn in range(60):
        columns = [[name, *column] for name, column in zip(NAMES, zip(*ROWS, strict=True), strict=True)]
        columns += [[name, *cells] for name, cells in extras.items() if random.random() < 0.5]
        rows = [
            list(row) for row in zip(*[columns[i] for i in random.permutation(len(columns))], strict=True)
        ]
        if turn % 2:
            column = random.integers(len(columns))
            rows[random.integers(1, 5)][column : column + 1] = [[], [""], ["NA"]][random.integers(3)]
        text = table(*[["Latents"], []][: random.integers(3)], *rows, separator=random.choice(list(",;\t|")))
        result = program(*small, "--latents", "-", input=text, status=None)
        if result.returncode == 0:
            np.testing.assert_array_equal(np.load(tmp_path / "used.npy"), LATENTS, text)
        else:
            assert turn % 2 and result.returncode == 2 and ": line " in result.stderr, text

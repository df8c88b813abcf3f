"""No name can send a command to the terminal."""

import json
import os

import numpy as np
import pytest

from small_models import save_model

NAMES = {b"a\x1b[2J": "a?[2J", "é\u009b2J".encode(): "é?2J", b"a\x9b2J": "a?2J", "\u011b".encode(): "\u011b"}


@pytest.fixture(params=NAMES)
def names(request):
    """A name, and how it is shown. The last is a letter whose second byte is that of U+009B."""
    return os.fsdecode(request.param), NAMES[request.param]


def test_errors_warnings_and_summaries(program, tmp_path, names):
    name, shown = names
    run = [*save_model(tmp_path / "m.onnx"), "--count", 2]
    assert f"{shown}.xyz: unknown ending" in program.fails(*run, "-o", f"{name}.xyz")
    result = program(*run, "--json", "-o", f"{name}.npy")
    assert f"Wrote {shown}.npy" in result.stderr
    assert json.loads(result.stdout)["outputs"] and not {"\x1b", "\x9b"} & set(result.stdout)


def test_compare(program, tmp_path, names):
    name, shown = names
    np.save(tmp_path / f"{name}.npy", np.zeros((2, 3), "f4"))
    np.save(tmp_path / "values.npy", np.ones((2, 3), "f4"))
    np.save(tmp_path / "count.npy", np.zeros((3, 3), "f4"))
    for other, status in [(f"{name}.npy", 0), ("values.npy", 1), ("count.npy", 1)]:
        assert program("compare", f"{name}.npy", other, status=status).stdout.startswith(f"{shown}.npy and ")

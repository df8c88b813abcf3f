"""Runs each C program of tests/unit, from the top of the checkout."""

import pytest

from conftest import BUILD, ROOT, Program

SKIPPED = 77


@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "tests/unit").glob("test_*.c")))
def test_unit(name):
    path = BUILD / "tests" / name
    assert path.exists(), f"{path} is missing: run make unit-tests"
    result = Program([path], ROOT)(status=None, timeout=600)
    if result.returncode == SKIPPED:
        pytest.skip((result.stdout + result.stderr).strip())
    assert result.returncode == 0, result.stdout + result.stderr

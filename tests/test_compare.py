"""`facegen compare`."""

import numpy as np
import pytest

IMAGES = np.float32(np.random.default_rng(0).uniform(-1, 1, (3, 4, 4, 3)).round(4))


def as_text(images):
    rows = ("".join(f"{value:.4f} " for value in image.ravel()) + "\n" for image in images)
    return f"{len(images)}\n" + "".join(rows)


@pytest.fixture(params=["txt", "npy"])
def compare(request, program, tmp_path):
    """Compares the images, in either format, with a text of the expected ones."""

    def run(images, *arguments, expected=IMAGES, status):
        (tmp_path / "a.txt").write_text(as_text(images))
        np.save(tmp_path / "a.npy", images)
        (tmp_path / "b.txt").write_text(as_text(expected))
        output = program("compare", f"a.{request.param}", "b.txt", *arguments, status=status).stdout
        return output.replace("a.npy", "a.txt")

    return run


def test_small_differences_agree(compare):
    output = compare(IMAGES + np.float32(0.0005), status=0).splitlines()
    assert output[0] == "a.txt and b.txt are same." and output[1].startswith("Largest error: 0.0005")
    compare(IMAGES + np.float32(0.0005), "--tolerance", 4e-4, status=1)
    compare(IMAGES, "--tolerance", 0, status=0)


def test_large_values_agree_relatively(compare):
    compare(IMAGES * 1000.5, expected=IMAGES * 1000, status=0)
    compare(IMAGES * 1002, expected=IMAGES * 1000, status=1)


def test_first_and_largest_difference_are_named(compare):
    images = IMAGES.copy()
    images[1, 2, 3, 1] += 0.002
    images[2, 0, 1, 0] += 0.5
    first, largest = compare(images, status=1).splitlines()
    assert "differ in 2 of 144 values, first at image 1, pixel 11 (row 2, column 3), channel 1" in first
    assert largest.startswith("Largest error: 0.5 at image 2, pixel 1 ")


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_what_is_not_finite_never_agrees(compare, value):
    images = IMAGES.copy()
    images[2, 3, 3, 2] = value
    for pair in [(images, IMAGES), (IMAGES, images), (images, images)]:
        assert "image 2" in compare(pair[0], expected=pair[1], status=1)


def test_counts_and_sizes_must_be_equal(compare):
    assert "2 images of 48 values against 3 of 48" in compare(IMAGES[:2], status=1)
    assert "3 images of 36 values" in compare(IMAGES[:, :3], status=1)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:-20], "line 4: is short"),
        (lambda text: "4" + text[1:], "ends after 3 images (expected 4)"),
        (lambda text: "2" + text[1:], "expected the end after 2 images"),
        (lambda text: text[:-2] + "x\n", "line 4, value 48"),
        (lambda text: text[2:], "expected the count"),
        (lambda text: "", "is empty"),
    ],
)
def test_damaged_text_fails_even_against_itself(program, tmp_path, damage, cause):
    (tmp_path / "a.txt").write_text(damage(as_text(IMAGES)))
    assert cause in program.fails("compare", "a.txt", "a.txt")


def test_bytes_are_refused(program, tmp_path):
    np.save(tmp_path / "a.npy", np.uint8(IMAGES > 0))
    assert "--dtype float32" in program.fails("compare", "a.npy", "a.npy")


def test_course_files(program, shared):
    answer, expected = shared / "course/answer1.txt", shared / "course/expected1.txt"
    assert "are same." in program("compare", answer, answer).stdout
    assert "first at image 0, pixel 0 " in program("compare", answer, expected, status=1).stdout

"""Runs the commands of the README and the guides as they are printed, but on a thousandth of the images.

A page's `sh` blocks run in order in one folder, and then its `python` blocks as one script. The folder starts
with `data`, the course's program names, two small models, generator.onnx and conditional.onnx, and a few
pictures in `real`. A small feature network stands in the cache for `adm`. A comment
above a block can hold it back: `<!-- needs: PROGRAM_OR_MODULE_OR_gpu ... -->` or `<!-- not run: REASON -->`.
"""

import importlib.util
import os
import re
import shutil
import sys

import pytest
from PIL import Image

from conftest import MPI_ENVIRONMENT, ROOT, Program
from feature_networks import random_images, save_features
from packaging_tools import script
from small_models import save_model
from test_library import PACKAGE, sanitizers

GUIDES = [ROOT / "README.md", *sorted((ROOT / "docs/guides").glob("*.md"))]
BLOCK = re.compile(
    r"^(?:<!-- (needs|not run): (.*?) -->\n+)?```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL
)
LARGE_COUNT = re.compile(r"(--count |--shard-size |\bcount=)(\d[\d_]{3,})")
OVERSUBSCRIBE = {
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


def is_present(name, request):
    if name == "gpu":
        return request.getfixturevalue("program")("inspect", "--devices", 0, status=None).returncode == 0
    return bool(shutil.which(name) or importlib.util.find_spec(name))


def scaled_down(code):
    return LARGE_COUNT.sub(lambda match: f"{match[1]}{max(1, int(match[2]) // 1000)}", code)


@pytest.fixture
def shell(executable, tmp_path):
    folder, programs = tmp_path / "work", tmp_path / "bin"
    folder.mkdir()
    programs.mkdir()
    (programs / "facegen").symlink_to(executable)
    script(programs / "python", f'exec "{sys.executable}" "$@"')
    (folder / "data").symlink_to(ROOT / "data")
    for name in "facegen_parallel", "facegen_seq", "compare_result":
        (folder / name).symlink_to(executable)
    save_model(folder / "generator.onnx", shape=(16, 16, 3))
    save_model(folder / "conditional.onnx", shape=(16, 16, 3), classes=10)
    (tmp_path / "facegen/features").mkdir(parents=True)
    save_features(tmp_path / "facegen/features/adm.onnx")
    (folder / "real").mkdir()
    for number, image in enumerate(random_images(8, shape=(16, 16, 3))):
        Image.fromarray(image).save(folder / f"real/{number}.png")
    variables = MPI_ENVIRONMENT | OVERSUBSCRIBE | PACKAGE | {"PATH": f"{programs}:{os.environ['PATH']}"}
    variables["XDG_CACHE_HOME"] = str(tmp_path)
    return Program(["bash", "-eu", "-o", "pipefail", "-c"], folder, variables)


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_guide(page, shell, request):
    blocks, absent = {"sh": [], "python": []}, set()
    for condition, words, language, code in BLOCK.findall(page.read_text()):
        lacking = {name for name in words.split() if condition == "needs" and not is_present(name, request)}
        if re.search(r"^(import|from) facegen", code, re.MULTILINE) and sanitizers():
            pytest.skip("Python cannot load a library that was built with a sanitizer")
        absent |= lacking
        if condition != "not run" and not lacking:
            blocks[language].append(scaled_down(code))
    assert blocks["sh"] or blocks["python"] or absent, "the page has no commands"
    shell("".join(blocks["sh"]), timeout=600)
    (shell.folder / "guide.py").write_text("".join(blocks["python"]))
    shell("python guide.py", timeout=600)
    if absent - {"gpu"}:
        pytest.skip(f"the other commands ran, but not those that need {', '.join(sorted(absent))}")

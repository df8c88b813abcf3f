#!/usr/bin/env bash
# Installs the Python package as a user would, in a new virtual environment outside the checkout, and compares its
# images with the program's.
#
# Usage: check_package.sh PROGRAM REQUIREMENT, where the requirement is an archive of `make dist` or git+URL.
set -euo pipefail
program=$(realpath "${1:?usage: check_package.sh PROGRAM REQUIREMENT}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH FACEGEN_LIBRARY

python3 -m venv "$scratch/venv"
MPICC=false "$scratch/venv/bin/pip" install --quiet --disable-pip-version-check --no-cache-dir "$2"
cd "$scratch"
"$program" generate --count 16 --seed 1 --devices cpu --quiet -o expected.npy
venv/bin/python - <<'END'
import importlib.metadata

import facegen
import numpy

images = facegen.Generator(devices="cpu").sample(16, seed=1)
assert numpy.array_equal(images, numpy.load("expected.npy"))
assert facegen.__version__ == importlib.metadata.version("facegen")
print(f"facegen {facegen.__version__} gives the program's images")
END

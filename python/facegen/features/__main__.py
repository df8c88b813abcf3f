"""python -m facegen.features: makes a feature network for `facegen score`."""

import argparse

from . import CONVENTIONS, make

parser = argparse.ArgumentParser(
    prog="python -m facegen.features", description="Makes the feature network of a tool's convention."
)
parser.add_argument("convention", choices=CONVENTIONS)
parser.add_argument("output", nargs="?", metavar="OUT.onnx", help="default: the cache that --features reads")
parser.add_argument(
    "--weights", metavar="FILE", help="a state dictionary (default: download the official one)"
)
arguments = parser.parse_intermixed_args()
try:
    print(make(arguments.convention, arguments.output, arguments.weights))
except ModuleNotFoundError as error:
    parser.exit(2, f"facegen.features: this needs a package: pip install {error.name}\n")
except (OSError, ValueError) as error:
    parser.exit(2, f"facegen.features: {error}\n")

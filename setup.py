"""Lets pip build libfacegen through the Makefile. NVCC, CUDA_ARCHS and CC are read from the environment."""

import os
import re
import subprocess
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

BUILD = "build-python"  # `build` is the Makefile's own


class BuildWithMake(build_ext):
    """The library takes the place of an extension module, but is loaded with ctypes."""

    def build_extension(self, extension: Extension) -> None:
        library = f"{BUILD}/libfacegen.so.1"
        jobs = os.environ.get("MAX_JOBS") or len(os.sched_getaffinity(0))
        subprocess.run(["make", f"--jobs={jobs}", f"BUILD={BUILD}", library], check=True)
        target = Path(self.get_ext_fullpath(extension.name))
        target.parent.mkdir(parents=True, exist_ok=True)
        self.copy_file(library, str(target))


setup(
    version=re.findall(r'FACEGEN_VERSION "(.*)"', Path("src/facegen.h").read_text())[0],
    ext_modules=[Extension("facegen._libfacegen", sources=[])],
    cmdclass={"build_ext": BuildWithMake},
    options={"build": {"build_base": BUILD}},
)

"""For tests that run make and other programs of the system."""

import shutil

import pytest

from conftest import ROOT, Program

# `make test` must not pass its own command line on.
FRESH_MAKE = {"MAKEFLAGS": "", "MAKELEVEL": "", "MFLAGS": ""}


def tool(name, folder=ROOT, **variables):
    path = shutil.which(name)
    if not path:
        pytest.skip(f"{name} is not installed")
    return Program([path], folder, variables)


def make(*arguments, **settings):
    return tool("make", **FRESH_MAKE)(*arguments, **settings)


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path

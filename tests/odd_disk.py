"""Builds odd_disk.c, which changes how the program's files behave."""

import os
import subprocess

from conftest import ROOT


def odd_disk(tmp_path_factory, network):
    """The environment that preloads it. With `network`, every folder behaves as on NFS."""
    library = tmp_path_factory.getbasetemp() / "odd_disk.so"
    if not library.exists():
        flags = ["-shared", "-fPIC", "-D_GNU_SOURCE", "-U_FORTIFY_SOURCE"]
        subprocess.run(["cc", *flags, "-o", library, ROOT / "tests/odd_disk.c"], check=True)
    return {
        "LD_PRELOAD": str(library),
        "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
    } | ({} if network else {"LOCAL_DISK": "1"})

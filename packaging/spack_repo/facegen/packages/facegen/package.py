"""The package for Spack 1.0 and later. It builds the last commit of the checkout that holds it."""

from pathlib import Path

from spack.package import conflicts, depends_on, variant, version
from spack_repo.builtin.build_systems.cuda import CudaPackage
from spack_repo.builtin.build_systems.makefile import MakefilePackage


class Facegen(MakefilePackage, CudaPackage):
    """Samples images in bulk from a generator network, on the CPUs and GPUs of a cluster."""

    git = Path(__file__).resolve().parents[5].as_uri()
    version("main", branch="main")

    variant("jpeg", default=True, description="Write JPEG images")
    variant("scores", default=True, description="Read images, and compute FID and other scores")

    depends_on("c", type="build")
    depends_on("cxx", type="build", when="+cuda")
    depends_on("mpi")
    depends_on("zlib-api")
    depends_on("libjpeg-turbo", when="+jpeg")
    depends_on("libpng", when="+scores")
    depends_on("libarchive", when="+scores")
    depends_on("openblas", when="+scores")
    depends_on("cuda@12:", when="+cuda")
    conflicts("platform=darwin", msg="facegen runs on Linux")

    sanity_check_is_file = ("bin/facegen", "share/facegen/network.bin")

    @property
    def build_targets(self) -> list[str]:
        spec = self.spec
        settings = [
            f"MPICC={spec['mpi'].mpicc}",
            "JPEG_LIBS=" + ("-ljpeg" if spec.satisfies("+jpeg") else ""),
            *([] if spec.satisfies("+scores") else ["PNG_LIBS=", "ARCHIVE_LIBS="]),
        ]
        if not spec.satisfies("+cuda"):
            return [*settings, "NVCC="]
        archs = sorted(
            {int(arch.rstrip("af")) for arch in spec.variants["cuda_arch"].value if arch != "none"}
        )
        chosen = ["CUDA_ARCHS=" + " ".join(map(str, archs))] if archs else []
        return [*settings, f"NVCC={spec['cuda'].prefix.bin.nvcc}", *chosen]

    @property
    def install_targets(self) -> list[str]:
        return ["install", f"PREFIX={self.prefix}", *self.build_targets]

    def check(self) -> None:
        """Spack would also run `make test`, which installs system packages."""
        self.module.make("check", "MPIRUN=", *self.build_targets)

#!/usr/bin/env bash
# Installs what is missing for a purpose, from Debian's or Ubuntu's packages, as root or through sudo. Without
# that right, or with --check, it names what is missing. Whatever already works is left alone, be it from a
# module or from conda. CC, MPICC, NVCC, CPPFLAGS and LDFLAGS mean what they mean to make.
#
# Usage: scripts/setup.sh [--check] PURPOSE...
#   build          make, and the parts `compiler`, `mpi`, `cuda` (a C++ compiler, if there is an nvcc) and `libraries`
#   test           what `make test` needs beyond the build
#   test-exports   that, with PyTorch and TensorFlow
#   lint           the linters
#   clang          clang with OpenMP, the sanitizers and libFuzzer
#   ccache         a compiler cache, which CI uses
#   slurm          Slurm's daemons, for the tests that start a cluster. Debian also enables them as services.
#
# Python packages go to .venv. Standard output gets only the path of the Python that has them.
set -euo pipefail
cd "$(dirname "$0")/.."
exec 3>&1 1>&2

: "${CC:=cc}" "${MPICC:=mpicc}" "${NVCC=$(command -v nvcc || true)}"
PATH=$PATH:/usr/sbin:/sbin
ESSENTIAL_PYTHON_PACKAGES=(pytest numpy pillow)

has() {
    command -v "$1" >/dev/null
}

# links COMPILER HEADER EXPRESSION [FLAG]...: leaves the compiler's first error in $complaint.
links() {
    local folder status=0
    folder=$(mktemp -d)
    printf '#include <%s>\nint main(void) { return !%s; }\n' "$2" "$3" >"$folder/probe.c"
    # As in make, the compiler and its flags are shell text.
    OMPI_CC=$CC MPICH_CC=$CC sh -c "$1 ${CPPFLAGS-} ${LDFLAGS-} \"\$@\"" sh -o "$folder/probe" "$folder/probe.c" "${@:4}" \
        &>"$folder/log" || status=1
    complaint=$(grep -m1 -oE '(error:|cannot find).*' "$folder/log" || true)
    rm -r "$folder"
    return $status
}

# want WHAT PACKAGES PROBE...: installed if possible; otherwise a feature or some tests are left out.
want() {
    complaint=
    "${@:3}" && return
    missing+=("$(printf '  %-44s %s' "$1" "$2")${complaint:+ ($complaint)}")
    read -ra named <<<"$2"
    packages+=("${named[@]}")
}

# need WHAT PACKAGES PROBE...: nothing works without it.
need() {
    local before=${#missing[@]}
    want "$@"
    ((${#missing[@]} == before)) || blocked=yes
}

probe_compiler() {
    local compiler="gcc libc6-dev" openmp=gcc
    [[ $CC == *clang* ]] && compiler="clang libc6-dev" openmp=libomp-dev
    need "a C compiler ($CC)" "$compiler" links "$CC" stdio.h 'puts("")'
    if links "$CC" stdio.h 'puts("")'; then
        need "OpenMP for $CC" $openmp links "$CC" omp.h 'omp_get_max_threads()' -fopenmp
        need "zlib with its header" zlib1g-dev links "$CC" zlib.h 'zlibVersion()' -lz
    else
        need "zlib with its header" zlib1g-dev test -e /usr/include/zlib.h
    fi
}

# The system's MPI is no substitute for one that the user has named.
probe_mpi() {
    local from="libopenmpi-dev openmpi-bin"
    [[ $MPICC == mpicc ]] || from=
    if has "${MPICC%% *}" && links "$CC" stdio.h 'puts("")'; then
        need "MPICH or Open MPI that $MPICC can link" "$from" links "$MPICC" mpi.h 'MPI_Finalize()'
    else
        need "MPICH or Open MPI ($MPICC)" "$from" has "${MPICC%% *}"
    fi
}

has_cuda_12() {
    local release
    release=$(sh -c "$NVCC --version" 2>/dev/null | sed -n 's/.*release \([0-9.]*\),.*/\1/p')
    complaint="${release:+it is $release; }make NVCC= builds for the CPU only"
    ((${release%%.*} + 0 >= 12))
}

probe_cuda() {
    [[ $NVCC ]] || return 0
    need "CUDA 12 or later ($NVCC)" "" has_cuda_12
    need "a C++ compiler for nvcc" g++ has "${CXX:-g++}"
}

probe_libraries() {
    want "libjpeg-turbo with its header, for JPEG" libjpeg-dev \
        links "$CC -include stdio.h" jpeglib.h 'jpeg_std_error(0)' -ljpeg
    want "libpng with its header, to score PNGs" libpng-dev links "$CC" png.h 'png_access_version_number()' -lpng
    want "libarchive with its header, to read zips" libarchive-dev \
        links "$CC" archive.h 'archive_version_number()' -larchive
    want "OpenBLAS, for scores" libopenblas0-pthread links "$CC" stdio.h 'puts("")' -l:libopenblas.so.0
}

probe_build() {
    need make make has make
    probe_compiler
    probe_mpi
    probe_cuda
    probe_libraries
}

python_runs() {
    python3 -c "$1" &>/dev/null
}

probe_python() {
    need "Python 3.10 or later" python3 python_runs 'import sys; sys.exit(sys.version_info < (3, 10))'
    want "Python's venv module" python3-venv python_runs 'import ensurepip'
}

probe_test() {
    probe_python
    want "git, for some tests" git has git
    want "pkg-config, for some tests" pkg-config has pkg-config
    want "groff, for some tests" groff-base has groff
    want "environment modules, for some tests" environment-modules has modulecmd
    want "ffmpeg, for some tests" ffmpeg has ffmpeg
    requirements+=(tests/requirements.txt)
}

probe_test-exports() {
    probe_test
    requirements+=(tests/requirements-exports.txt)
}

probe_lint() {
    probe_python
    for tool in clang-format clang-tidy shellcheck; do
        need $tool $tool has $tool
    done
    need "clang's omp.h" libomp-dev links clang omp.h 'omp_get_max_threads()' -fopenmp
    requirements+=(tests/requirements-lint.txt)
}

probe_clang() {
    CC=clang probe_compiler
    need "OpenMP for clang" libomp-dev links clang omp.h 'omp_get_max_threads()' -fopenmp
    need "clang's sanitizers" libclang-rt-dev links clang stdio.h 'puts("")' -fsanitize=thread
}

probe_ccache() {
    want ccache ccache has ccache
}

probe_slurm() {
    need "Slurm's controller" slurmctld has slurmctld
    need "Slurm's node daemon" slurmd has slurmd
    need "Slurm's commands" slurm-client has srun
    need MUNGE munge has munged
    need ip iproute2 has ip
}

probe() {
    missing=() packages=() requirements=() blocked=
    for purpose in "$@"; do
        has "probe_$purpose" || { echo "setup.sh: unknown purpose '$purpose' (the top of $0 lists them)"; exit 2; }
        "probe_$purpose"
    done
    mapfile -t packages < <(printf '%s\n' "${packages[@]}" | sort -u | grep .)
}

install_packages() {
    local as_root=(env DEBIAN_FRONTEND=noninteractive)
    has apt-get || return 0
    if ((EUID != 0)); then
        has sudo || return 0
        # A password is asked for only on a terminal, and only to install something essential.
        sudo -n true 2>/dev/null || { [[ -t 0 && $blocked ]] && sudo -v; } || return 0
        as_root=(sudo "${as_root[@]}")
    fi
    echo "Installing: ${packages[*]}"
    # One unreachable source fails the update, although the others may have all that is needed.
    "${as_root[@]}" apt-get update -qq || true
    "${as_root[@]}" apt-get install -qq --no-install-recommends -o Dpkg::Use-Pty=0 "${packages[@]}" >/dev/null ||
        echo "apt-get failed."
}

report_missing() {
    printf '%-46s %s\n' "Missing:" "Debian or Ubuntu package:"
    printf '%s\n' "${missing[@]}" | awk '!seen[$0]++'
    ((${#packages[@]} == 0)) || echo "As root: apt-get install --no-install-recommends ${packages[*]}"
    [[ $blocked ]] || return 0
    echo "Without root: load your cluster's modules or use conda, as docs/install.md shows."
    exit 2
}

# lacking PYTHON PACKAGE...: prints those that it does not have.
lacking() {
    "$1" - "${@:2}" <<'END' 2>/dev/null || echo "${*:2}"
import sys
from importlib.metadata import distributions

def is_present(requirement):
    name, _, version = requirement.partition("==")
    return any(version in ("", found.version) for found in distributions(name=name))

print(*(requirement for requirement in sys.argv[1:] if not is_present(requirement)))
END
}

pip_install() {
    .venv/bin/python -m pip install --quiet --disable-pip-version-check --prefer-binary --retries 1 "$@"
}

fill_venv() {
    echo "Installing in .venv: $(lacking .venv/bin/python "$@")"
    .venv/bin/python -m pip --version &>/dev/null || python3 -m venv --clear .venv >/dev/null || return
    pip_install "$@" && return
    # One package that has no release for this Python yet must not keep the others out.
    pip_install "${ESSENTIAL_PYTHON_PACKAGES[@]}" 2>/dev/null || return
    for package in $(lacking .venv/bin/python "$@"); do
        pip_install "$package" 2>/dev/null || true
    done
    return 1
}

# Without a network, a Python with the essential packages runs the tests, and skips those that need others.
find_python() {
    local wanted python absent
    mapfile -t wanted < <(grep -hv '^#' "${requirements[@]}" | sort -u | grep .)
    if [[ ! $(lacking .venv/bin/python "${wanted[@]}") ]] || { [[ ! $check_only ]] && fill_venv "${wanted[@]}"; }; then
        echo "$PWD/.venv/bin/python" >&3
        return
    fi
    [[ ${requirements[*]} == tests/requirements.txt ]] || ESSENTIAL_PYTHON_PACKAGES=("${wanted[@]}")
    for python in "$PWD/.venv/bin/python" "$(command -v python3)"; do
        [[ $(lacking "$python" "${ESSENTIAL_PYTHON_PACKAGES[@]}") ]] && continue
        absent=$(lacking "$python" "${wanted[@]}")
        echo "Using $python${absent:+; tests that need these are skipped: $absent}"
        echo "$python" >&3
        return
    done
    echo "Missing Python packages, which could not be put in .venv: $(lacking python3 "${wanted[@]}")"
    exit 2
}

check_only=
[[ ${1-} == --check ]] && check_only=yes && shift
probe "${@:-build}"
if ((${#packages[@]} > 0)) && [[ ! $check_only ]]; then
    install_packages
    probe "${@:-build}"
fi
((${#missing[@]} == 0)) || report_missing
((${#requirements[@]} == 0)) || find_python

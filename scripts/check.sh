#!/usr/bin/env bash
# Checks a built or installed program against the float64 reference: on the CPU, on the GPUs if there are any, and on
# two ranks. It needs neither Python nor a network.
#
# Usage: check.sh PROGRAM DATA_FOLDER. MPIRUN names the launcher; empty leaves the ranks out.
set -euo pipefail
program=${1:?usage: check.sh PROGRAM DATA_FOLDER} data=${2:?usage: check.sh PROGRAM DATA_FOLDER}
read -ra launcher <<<"${MPIRUN-mpirun}"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Packages are often built as root, and on one core.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe

# course_job NAME DEVICES [LAUNCHER WORD]...: the launcher of another MPI would start separate copies, each with a timer.
course_job() {
    rm -f "$scratch"/*
    if "${@:3}" "$program" "$data"/{network.bin,latents-10.txt} "$scratch"/out.{txt,bmp} --devices "$2" &>"$scratch/log" &&
        [[ $(grep -c '^Elapsed time' "$scratch/log") == 1 ]] &&
        "$program" compare "$scratch/out.txt" "$data/reference-10.npy" --tolerance 4e-4 &>>"$scratch/log"; then
        echo "passed: $1"
    else
        cat "$scratch/log"
        echo "FAILED: $1"
        exit 1
    fi
}

course_job "the CPU" cpu
if reason=$("$program" inspect --devices 0 2>&1); then
    course_job "the GPUs" auto
else
    echo "skipped: the GPUs (${reason#facegen: })"
fi
if ((${#launcher[@]} > 0)); then
    course_job "two ranks under ${launcher[*]}" auto "${launcher[@]}" -n 2
else
    echo "skipped: two ranks (MPIRUN is empty)"
fi

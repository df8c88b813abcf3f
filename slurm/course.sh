#!/bin/bash
# The course's job on two nodes with four GPUs each, after `make parallel`:
#
#   slurm/course.sh [SALLOC OPTION]... -- NETWORK INPUT OUTPUT.txt OUTPUT.bmp
#   slurm/course.sh -p PARTITION -A ACCOUNT -- data/network.bin input.txt output.txt output.bmp
#
# FACEGEN names the program; the default is ./facegen_parallel.
set -eu

request=(--nodes=2 --ntasks-per-node=1 --cpus-per-task=16 --gres=gpu:4 --time=00:10:00)
if [[ ${1-} == -* ]]; then
    while (($# > 0)) && [[ $1 != -- ]]; do
        request+=("$1")
        shift
    done
    shift || true
fi
if (($# < 4)); then
    echo "usage: $0 [SALLOC OPTION]... -- NETWORK INPUT OUTPUT.txt OUTPUT.bmp" >&2
    exit 2
fi

# By default mpirun binds each of one or two ranks to a single core.
exec salloc "${request[@]}" mpirun --bind-to none "${FACEGEN:-./facegen_parallel}" "$@"

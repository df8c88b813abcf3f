#!/bin/bash
# Two nodes with four GPUs each, a rank on each node. The arguments are those of `facegen generate`:
#
#   sbatch -p PARTITION -A ACCOUNT slurm/two-nodes.sbatch \
#       --count 1000000 --shard-size 10000 --write ranks -o out/faces-%06d.tar
#
# FACEGEN names the program; the default is build/facegen under the folder that you submit from.
#SBATCH --job-name=facegen
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gres=gpu:4
#SBATCH --time=00:30:00
set -eu
export SLURM_PMIX_FENCE=${SLURM_PMIX_FENCE:-ring} # With Slurm 22.05's default, a rank can crash in MPI_Init.

# Without --kill-on-bad-exit, srun may wait for a dead rank until the time limit.
# Slurm 22.05 and 23.02 do not pass --cpus-per-task on to srun.
exec srun --kill-on-bad-exit --mpi="${SLURM_MPI_TYPE:-pmix}" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    "${FACEGEN:-build/facegen}" generate "$@"

#!/bin/bash
# A run of any length: two minutes before the time limit it stops, queues itself again and later resumes.
# The arguments are those of `facegen generate`, and must include --shard-size:
#
#   sbatch -p PARTITION -A ACCOUNT [--nodes=8] slurm/requeue.sbatch \
#       --count 100000000 --shard-size 10000 --write ranks -o out/faces-%06d.tar
#
# FACEGEN names the program; the default is build/facegen under the folder that you submit from.
#SBATCH --job-name=facegen
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gres=gpu:4
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -eu
export SLURM_PMIX_FENCE=${SLURM_PMIX_FENCE:-ring} # With Slurm 22.05's default, a rank can crash in MPI_Init.

readonly stopped=75
status=0
srun --kill-on-bad-exit --mpi=pmix --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    "${FACEGEN:-build/facegen}" generate --resume "$@" || status=$?

if ((status == stopped)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"

#!/bin/bash
# A run of any length: two minutes before the time limit it stops, queues itself again and later resumes.
# Only that signal, SIGUSR1, requeues it; a job that fails or is cancelled stays ended.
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

# Status 75 alone does not tell why a task stopped: srun also signals the others when one has failed. So a
# task that was stopped by SIGUSR1 says so in a line, and ends as if it had succeeded.
readonly time_is_up="facegen stopped for the time limit"
# Slurm may signal only the task's shell (it does with proctrack/cgroup), so the shell passes signals on. A
# signal also ends its `wait`, which is then repeated.
# shellcheck disable=SC2016 # The task's shell expands these.
readonly task='
    forward() { interrupted=yes; kill -s "$1" "${child-}" 2>/dev/null; }
    trap "warned=yes; forward USR1" USR1
    for name in TERM INT HUP USR2 XCPU; do trap "forward $name" "$name"; done
    "$@" <&0 &
    child=$!
    interrupted=yes
    while [[ $interrupted ]]; do
        interrupted=
        wait "$child"
        status=$?
    done
    [[ $status == 75 && ${warned-} ]] || exit "$status"
    echo "$0"'

status=0
output=$(srun --kill-on-bad-exit --mpi="${SLURM_MPI_TYPE:-pmix}" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    bash -c "$task" "$time_is_up" "${FACEGEN:-build/facegen}" generate --resume "$@") || status=$?
[[ -z $output ]] || uniq <<<"$output"

if ((status == 0)) && [[ $output == *"$time_is_up"* ]]; then
    scontrol requeue "$SLURM_JOB_ID"
    exit 75
fi
exit "$status"

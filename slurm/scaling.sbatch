#!/bin/bash
# Measures images a second on 1, 2, 4, ... GPUs of one node and then on 2, 4, ... whole nodes, gathering to
# rank 0 and writing nothing. Further arguments go to `facegen generate`:
#
#   sbatch -p PARTITION -A ACCOUNT [--nodes=8] slurm/scaling.sbatch [--precision fast]
#
# IMAGES_PER_GPU sets the length of a run. The table is in the job's log, and each run's summary in
# scaling-JOB/. FACEGEN names the program; the default is build/facegen under the folder that you submit from.
#SBATCH --job-name=facegen-scaling
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gres=gpu:4
#SBATCH --time=00:30:00
set -eu
export SLURM_PMIX_FENCE=${SLURM_PMIX_FENCE:-ring} # With Slurm 22.05's default, a rank can crash in MPI_Init.

readonly folder=scaling-$SLURM_JOB_ID
mkdir -p "$folder"

# 1, 2, 4, ... and last the number itself.
doublings() {
    for ((n = 1; n < $1; n *= 2)); do echo "$n"; done
    echo "$1"
}

member() {
    sed -n "s/^ *\"$1\": *\"\{0,1\}\([a-z0-9.e+]*\).*/\1/p" "$2"
}

measure() {
    local nodes=$1 gpus=$2 summary=$folder/$1x$2.json
    shift 2
    srun --kill-on-bad-exit --mpi="${SLURM_MPI_TYPE:-pmix}" --nodes="$nodes" --ntasks="$nodes" --gres="gpu:$gpus" \
        --cpus-per-task="$SLURM_CPUS_PER_TASK" "${FACEGEN:-build/facegen}" generate --discard --quiet --json \
        --count $((nodes * gpus * ${IMAGES_PER_GPU:-2000000})) "$@" >"$summary"
    LC_ALL=C printf '%5d %5d %12.0f  %s\n' "$nodes" $((nodes * gpus)) \
        "$(member images_per_second "$summary")" "$(member limit "$summary")"
}

printf '%5s %5s %12s  %s\n' nodes GPUs images/s limit
for gpus in $(doublings "$SLURM_GPUS_ON_NODE"); do
    measure 1 "$gpus" "$@"
done
for nodes in $(doublings "$SLURM_JOB_NUM_NODES" | tail -n +2); do
    measure "$nodes" "$SLURM_GPUS_ON_NODE" "$@"
done

#!/bin/bash
# 50,000 samples of a diffusion or flow model, as samples/000.npz to 099.npz. Before the time limit the job stops,
# queues itself again and later resumes. The arguments name the model and its sampler, and may replace --count and
# --shard-size:
#
#   sbatch -p PARTITION -A ACCOUNT [--nodes=8] slurm/samples.sbatch \
#       --model dit.onnx --preset dit --decoder stabilityai/sd-vae-ft-ema
#
# Submit it from the checkout, or let FACEGEN name the program and FACEGEN_SLURM the folder of these scripts.
# OUTPUT names other shards.
#SBATCH --job-name=facegen-samples
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gres=gpu:4
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -eu

exec bash "${FACEGEN_SLURM:-slurm}/requeue.sbatch" \
    --count 50000 --shard-size 500 --write ranks -o "${OUTPUT:-samples/%03d.npz}" "$@"

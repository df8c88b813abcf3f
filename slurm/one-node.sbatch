#!/bin/bash
# One process drives all the GPUs of one node. The arguments are those of `facegen generate`:
#
#   sbatch -p PARTITION -A ACCOUNT [--gres=gpu:4] slurm/one-node.sbatch --count 50000 -o samples.npz
#
# FACEGEN names the program; the default is build/facegen under the folder that you submit from.
#SBATCH --job-name=facegen
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gres=gpu:1
#SBATCH --time=00:30:00
set -eu

exec "${FACEGEN:-build/facegen}" generate "$@"

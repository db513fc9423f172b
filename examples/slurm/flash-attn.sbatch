#!/bin/bash -l
#SBATCH --job-name=build-flash-attn
#SBATCH --cpus-per-task=32
#SBATCH --mem=128G
#SBATCH --time=1:00:00

# Usage: sbatch flash-attn.sbatch VENV
# It needs no GPU. Where compute nodes have no network, use `cudabuild submit` instead.
set -e
module load gcc cuda cudabuild
source "$1/bin/activate"

cudabuild pip install flash-attn

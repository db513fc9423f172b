#!/bin/bash -l
#SBATCH --job-name=build-transformer-engine
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=0:30:00

# Usage: sbatch transformer-engine.sbatch VENV
# It needs no GPU. Where compute nodes have no network, use `cudabuild submit` instead.
set -e
module load gcc cuda cudnn nccl cudabuild
source "$1/bin/activate"

cudabuild pip install transformer-engine

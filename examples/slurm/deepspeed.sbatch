#!/bin/bash -l
#SBATCH --job-name=build-deepspeed
#SBATCH --cpus-per-task=4
#SBATCH --mem=16G
#SBATCH --time=0:30:00

# Usage: sbatch deepspeed.sbatch VENV
# It needs no GPU. Where compute nodes have no network, use `cudabuild submit` instead.
set -e
module load gcc cuda cudabuild
source "$1/bin/activate"
export DS_BUILD_FUSED_ADAM=1 DS_BUILD_CPU_ADAM=1
cudabuild pip install deepspeed

"""Slurm. Nothing outside this folder spells its flags."""

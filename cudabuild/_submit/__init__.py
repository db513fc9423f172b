"""The same build as a Slurm job."""

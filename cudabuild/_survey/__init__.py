"""Read the machine: environment, modules, target Python, Slurm. Nothing is chosen here."""

"""Do what nvcc would, by the steps that `nvcc --dryrun` lists: side by side, and each cached.

Whatever is not understood raises NotRepeatable, and the caller then runs nvcc itself.
"""

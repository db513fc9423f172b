"""Rewrite gcc, nvcc and link lines.

Each toolkit view holds a copy of this folder, so it imports nothing from outside it but the
standard library. It starts for every compile: typing, dataclasses and subprocess are too slow.
"""

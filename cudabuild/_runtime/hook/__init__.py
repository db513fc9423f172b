"""This folder goes on the target's PYTHONPATH, so it holds nothing but the hook."""

import importlib.util

from flit_core.buildapi import *  # noqa: F403

assert importlib.util.find_spec("torch") is None, "the build is not isolated"

"""A recipe whose variable tells which of its releases was chosen."""

RECIPE = """
name = "mine"
variables = { WHICH = "general" }

[[release]]
versions = "<2.8"
variables = { WHICH = "old" }

[[release]]
versions = ">=2.7,<2.8"
variables = { WHICH = "2.7" }

[[release]]
files = { "mine/kernels.py" = "optional" }
variables = { WHICH = "checkout" }
"""

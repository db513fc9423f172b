"""Run rewritten commands: through the object cache, when the parent admits them, on any node.

A view's shim loads this from the running installation, so it is as sparing with imports as
`rewrite`, and reports its faults to the parent in place of logging them.
"""

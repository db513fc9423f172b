"""The loop that drives a build. Only this and `_cli` see everything."""

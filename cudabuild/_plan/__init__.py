"""Turn a toolchain and a command into variables and steps."""

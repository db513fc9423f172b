"""Compile old sources with today's toolchain, from repaired copies. Loaded only when needed."""

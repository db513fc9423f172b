"""Reaches an extension only through an extra."""

"""Faults that can be known before the first compile."""

"""Carry out a plan. All of a build's side effects happen here."""

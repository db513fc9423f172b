"""Whether a binary will load and run."""

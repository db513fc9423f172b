"""One package: its source, its build, and what it needs once it is installed."""

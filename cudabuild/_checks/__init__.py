"""Every check that runs before the first compile, and the fixes that they print."""

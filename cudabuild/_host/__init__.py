"""Facts about this machine and the target Python. Nothing here chooses or changes anything."""

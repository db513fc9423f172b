"""Code that runs outside the cudabuild process, on the standard library alone."""

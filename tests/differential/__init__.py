"""Suites that compare a command behind cudabuild with the plain command. See README.md."""

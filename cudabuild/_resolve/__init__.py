"""Choose one toolchain from what the survey found, with the reason for each choice."""

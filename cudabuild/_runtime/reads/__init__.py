"""What a package's build reads besides its source, noted for the wheel cache."""

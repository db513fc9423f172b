"""What is NVIDIA's own: nvcc, its wheels, the driver stub and the version tables."""

#include <cuda_runtime_api.h>
#include <stdio.h>

int main(void) { puts(cudaGetErrorName(cudaSuccess)); }

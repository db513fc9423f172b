#include <cstdint>

__global__ void saxpy_kernel(float a, const float* x, const float* y, float* out, int64_t n) {
  int64_t i = blockIdx.x * static_cast<int64_t>(blockDim.x) + threadIdx.x;
  if (i < n) out[i] = a * x[i] + y[i];
}

void launch_saxpy(float a, const float* x, const float* y, float* out, int64_t n, cudaStream_t stream) {
  saxpy_kernel<<<(n + 255) / 256, 256, 0, stream>>>(a, x, y, out, n);
}

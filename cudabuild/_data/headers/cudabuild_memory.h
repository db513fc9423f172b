// The calls for managed memory as they were before CUDA 13, with a device's number.
#ifndef CUDABUILD_MEMORY_H
#define CUDABUILD_MEMORY_H

#include <cuda_runtime_api.h>

#if CUDART_VERSION >= 13000
inline cudaMemLocation cudabuild_location(int device) {
  cudaMemLocation location = {};
  location.type = device == cudaCpuDeviceId ? cudaMemLocationTypeHost : cudaMemLocationTypeDevice;
  location.id = device;
  return location;
}

inline cudaError_t cudaMemPrefetchAsync(const void* memory, size_t bytes, int device,
                                        cudaStream_t stream = 0) {
  return cudaMemPrefetchAsync(memory, bytes, cudabuild_location(device), 0, stream);
}

inline cudaError_t cudaMemAdvise(const void* memory, size_t bytes, cudaMemoryAdvise advice,
                                 int device) {
  return cudaMemAdvise(memory, bytes, advice, cudabuild_location(device));
}
#endif

#endif

// The fields that CUDA 13 took out of cudaDeviceProp, as functions of it.
#ifndef CUDABUILD_DEVICE_H
#define CUDABUILD_DEVICE_H

#if __has_include(<cuda_runtime_api.h>)
#include <cuda_runtime_api.h>
#include <string.h>

namespace cudabuild_device {

// The properties do not hold their device's number. Those of no device give 0.
inline int attribute(const cudaDeviceProp& given, cudaDeviceAttr which) {
  int count = 0, value = 0;
  cudaGetDeviceCount(&count);
  for (int device = 0; device < count; ++device) {
    cudaDeviceProp its;
    if (cudaGetDeviceProperties(&its, device) == cudaSuccess &&
        memcmp(&its.uuid, &given.uuid, sizeof its.uuid) == 0) {
      cudaDeviceGetAttribute(&value, which, device);
      break;
    }
  }
  return value;
}

}  // namespace cudabuild_device

#define CUDABUILD_ATTRIBUTE(FIELD, WHICH)                                           \
  inline int FIELD(const cudaDeviceProp& given) { return attribute(given, WHICH); } \
  inline int FIELD(const cudaDeviceProp* given) { return attribute(*given, WHICH); }
#else
#define CUDABUILD_ATTRIBUTE(FIELD, WHICH)
#endif

// Any other type with a field of that name still gives its own.
#define CUDABUILD_FIELD(FIELD, WHICH)                                            \
  CUDABUILD_ATTRIBUTE(FIELD, WHICH)                                              \
  template <typename T>                                                          \
  auto FIELD(T&& other) -> decltype((other.FIELD)) { return other.FIELD; }       \
  template <typename T>                                                          \
  auto FIELD(T&& other) -> decltype((other->FIELD)) { return other->FIELD; }

namespace cudabuild_device {
CUDABUILD_FIELD(clockRate, cudaDevAttrClockRate)
CUDABUILD_FIELD(memoryClockRate, cudaDevAttrMemoryClockRate)
CUDABUILD_FIELD(computeMode, cudaDevAttrComputeMode)
CUDABUILD_FIELD(deviceOverlap, cudaDevAttrGpuOverlap)
CUDABUILD_FIELD(kernelExecTimeoutEnabled, cudaDevAttrKernelExecTimeout)
CUDABUILD_FIELD(singleToDoublePrecisionPerfRatio, cudaDevAttrSingleToDoublePrecisionPerfRatio)
CUDABUILD_FIELD(maxTexture1DLinear, cudaDevAttrMaxTexture1DLinearWidth)
}  // namespace cudabuild_device

#endif

// What extensions used of torch's THC library, which went in torch 1.11, written with ATen.
#ifndef CUDABUILD_THC_H
#define CUDABUILD_THC_H

#include <ATen/cuda/CUDAContext.h>
#include <ATen/cuda/Exceptions.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>

#include <algorithm>

#include "cudabuild_th.h"

// torch keeps the state itself now, so every pointer to this is null and none is followed.
struct THCState;

#define THCudaCheck(status) C10_CUDA_CHECK(status)
#define THCudaCheckWarn(status) C10_CUDA_CHECK_WARN(status)
#define THCublasCheck(status) TORCH_CUDABLAS_CHECK(status)
#define THCusparseCheck(status) TORCH_CUDASPARSE_CHECK(status)

template <typename T>
C10_HOST_DEVICE inline T THCCeilDiv(T a, T b) { return (a + b - 1) / b; }

template <typename T>
C10_HOST_DEVICE inline T THCRoundUp(T a, T b) { return THCCeilDiv(a, b) * b; }

inline cudaStream_t THCState_getCurrentStream(THCState*) {
  return at::cuda::getCurrentCUDAStream();
}

inline cudaStream_t THCState_getCurrentStreamOnDevice(THCState*, int device) {
  return at::cuda::getCurrentCUDAStream(device);
}

inline cublasHandle_t THCState_getCurrentBlasHandle(THCState*) {
  return at::cuda::getCurrentCUDABlasHandle();
}

inline cudaDeviceProp* THCState_getCurrentDeviceProperties(THCState*) {
  return at::cuda::getCurrentDeviceProperties();
}

inline void* THCudaMalloc(THCState*, size_t bytes) {
  at::cuda::getCurrentCUDAStream();  // starts CUDA, and with it the allocator
  return c10::cuda::CUDACachingAllocator::raw_alloc(bytes);
}

inline void THCudaFree(THCState*, void* memory) {
  c10::cuda::CUDACachingAllocator::raw_delete(memory);
}

namespace cudabuild_thc {

inline cublasOperation_t operation(char how) {
  return cudabuild_th::is_transposed(how) ? CUBLAS_OP_T : CUBLAS_OP_N;
}

// THC took any leading dimension for a matrix with one stored column; cuBLAS checks it.
inline int leading(char how, int64_t rows, int64_t columns, int64_t given) {
  if (cudabuild_th::is_transposed(how)) std::swap(rows, columns);
  return columns <= 1 ? std::max<int64_t>(rows, 1) : given;
}

}  // namespace cudabuild_thc

#define CUDABUILD_THC_SHAPE                                                             \
  at::cuda::getCurrentCUDABlasHandle(), cudabuild_thc::operation(how_a),                \
      cudabuild_thc::operation(how_b), m, n, k, &alpha
#define CUDABUILD_THC_A a, cudabuild_thc::leading(how_a, m, k, lda)
#define CUDABUILD_THC_B b, cudabuild_thc::leading(how_b, k, n, ldb)
#define CUDABUILD_THC_C &beta, c, cudabuild_thc::leading('n', m, n, ldc)
#define CUDABUILD_THC_PRODUCT(T) \
  THCState*, char how_a, char how_b, int64_t m, int64_t n, int64_t k, T alpha

#define CUDABUILD_THC_BLAS(LETTER, T)                                                             \
  inline void THCudaBlas_##LETTER##gemm(CUDABUILD_THC_PRODUCT(T), const T* a, int64_t lda,        \
                                        const T* b, int64_t ldb, T beta, T* c, int64_t ldc) {     \
    TORCH_CUDABLAS_CHECK(cublas##LETTER##gemm(CUDABUILD_THC_SHAPE, CUDABUILD_THC_A,               \
                                              CUDABUILD_THC_B, CUDABUILD_THC_C));                 \
  }                                                                                               \
  inline void THCudaBlas_##LETTER##gemmBatched(CUDABUILD_THC_PRODUCT(T), const T* a[],            \
                                               int64_t lda, const T* b[], int64_t ldb, T beta,    \
                                               T* c[], int64_t ldc, int64_t count) {              \
    TORCH_CUDABLAS_CHECK(cublas##LETTER##gemmBatched(CUDABUILD_THC_SHAPE, CUDABUILD_THC_A,        \
                                                     CUDABUILD_THC_B, CUDABUILD_THC_C, count));   \
  }                                                                                               \
  inline void THCudaBlas_##LETTER##gemmStridedBatched(                                            \
      CUDABUILD_THC_PRODUCT(T), const T* a, int64_t lda, int64_t a_step, const T* b, int64_t ldb, \
      int64_t b_step, T beta, T* c, int64_t ldc, int64_t c_step, int64_t count) {                 \
    TORCH_CUDABLAS_CHECK(cublas##LETTER##gemmStridedBatched(                                      \
        CUDABUILD_THC_SHAPE, CUDABUILD_THC_A, a_step, CUDABUILD_THC_B, b_step, CUDABUILD_THC_C,   \
        c_step, count));                                                                          \
  }                                                                                               \
  inline void THCudaBlas_##LETTER##gemv(THCState*, char how, int64_t m, int64_t n, T alpha,       \
                                        const T* a, int64_t lda, const T* x, int64_t x_step,      \
                                        T beta, T* y, int64_t y_step) {                           \
    TORCH_CUDABLAS_CHECK(cublas##LETTER##gemv(                                                    \
        at::cuda::getCurrentCUDABlasHandle(), cudabuild_thc::operation(how), m, n, &alpha, a,     \
        cudabuild_thc::leading('n', m, n, lda), x, x_step, &beta, y, y_step));                    \
  }

CUDABUILD_THC_BLAS(S, float)
CUDABUILD_THC_BLAS(D, double)

#endif

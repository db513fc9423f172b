// What extensions used of torch's TH library, which went in torch 1.11, written with ATen.
#ifndef CUDABUILD_TH_H
#define CUDABUILD_TH_H

#include <ATen/ATen.h>

#include <cassert>
#include <cfloat>
#include <climits>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <math.h>
#include <string>

namespace cudabuild_th {

inline std::string format(const char* pattern, ...) {
  char text[2048];
  va_list values;
  va_start(values, pattern);
  vsnprintf(text, sizeof text, pattern, values);
  va_end(values);
  return text;
}

inline bool is_transposed(char how) { return how != 'n' && how != 'N'; }

// BLAS keeps a matrix by columns.
template <typename T>
at::Tensor matrix(const T* data, char how, int64_t rows, int64_t columns, int64_t leading) {
  const bool turned = is_transposed(how);
  return at::from_blob(const_cast<T*>(data), {rows, columns},
                       {turned ? leading : 1, turned ? 1 : leading},
                       at::TensorOptions().dtype<T>());
}

template <typename T>
void gemm(char how_a, char how_b, int64_t m, int64_t n, int64_t k, T alpha, const T* a, int64_t lda,
          const T* b, int64_t ldb, T beta, T* c, int64_t ldc) {
  matrix(c, 'n', m, n, ldc)
      .addmm_(matrix(a, how_a, m, k, lda), matrix(b, how_b, k, n, ldb), beta, alpha);
}

template <typename T>
void gemv(char how, int64_t m, int64_t n, T alpha, const T* a, int64_t lda, const T* x,
          int64_t x_step, T beta, T* y, int64_t y_step) {
  const bool turned = is_transposed(how);
  const int64_t rows = turned ? n : m, columns = turned ? m : n;
  matrix(y, 't', rows, 1, y_step)
      .addmm_(matrix(a, how, rows, columns, lda), matrix(x, 't', columns, 1, x_step), beta, alpha);
}

}  // namespace cudabuild_th

#define THError(...) TORCH_CHECK(false, cudabuild_th::format(__VA_ARGS__))
#define THAssert(condition) TORCH_CHECK(condition, "assert(" #condition ") failed")
#define THAssertMsg(condition, ...) TORCH_CHECK(condition, cudabuild_th::format(__VA_ARGS__))
#define THArgCheck(condition, position, ...) \
  TORCH_CHECK(condition, "invalid argument ", position, ": ", cudabuild_th::format(__VA_ARGS__))
#define THMin(a, b) ((a) < (b) ? (a) : (b))
#define THMax(a, b) ((a) > (b) ? (a) : (b))
#define THFloatBlas_gemm cudabuild_th::gemm<float>
#define THDoubleBlas_gemm cudabuild_th::gemm<double>
#define THFloatBlas_gemv cudabuild_th::gemv<float>
#define THDoubleBlas_gemv cudabuild_th::gemv<double>

#endif

#include <Python.h>

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

void launch_saxpy(float a, const float* x, const float* y, float* out, int64_t n, cudaStream_t stream);

static at::Tensor saxpy(double a, const at::Tensor& x, const at::Tensor& y) {
  TORCH_CHECK(x.sizes() == y.sizes() && x.device() == y.device(), "x and y must be alike");
  if (!x.is_cuda() || x.numel() == 0) return x.mul(a).add(y);
  c10::cuda::CUDAGuard guard(x.device());
  at::Tensor dense_x = x.contiguous(), dense_y = y.contiguous(), out = at::empty_like(dense_x);
  launch_saxpy(a, dense_x.data_ptr<float>(), dense_y.data_ptr<float>(), out.data_ptr<float>(),
               out.numel(), c10::cuda::getCurrentCUDAStream());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}

TORCH_LIBRARY(saxpy, library) { library.def("saxpy", saxpy); }

PyMODINIT_FUNC PyInit__C() {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1, nullptr};
  return PyModule_Create(&definition);
}

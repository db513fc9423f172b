// Stand-ins for what CCCL 3 (CUDA 13) removed from Thrust and CUB.
#ifndef CUDABUILD_CCCL_H
#define CUDABUILD_CCCL_H

#include <thrust/iterator/constant_iterator.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <cstddef>

namespace cudabuild_cccl {

template <typename Argument, typename Result>
struct unary_function {
  using argument_type = Argument;
  using result_type = Result;
};

template <typename First, typename Second, typename Result>
struct binary_function {
  using first_argument_type = First;
  using second_argument_type = Second;
  using result_type = Result;
};

template <typename T>
struct identity : unary_function<T, T> {
  __host__ __device__ constexpr T operator()(const T& value) const { return value; }
};

template <typename Value, typename Operation, typename Input, typename Offset = std::ptrdiff_t>
using TransformInputIterator = thrust::transform_iterator<Operation, Input, Value, Value>;

template <typename Value, typename Offset = std::ptrdiff_t>
using CountingInputIterator = thrust::counting_iterator<Value>;

template <typename Value, typename Offset = std::ptrdiff_t>
using ConstantInputIterator = thrust::constant_iterator<Value>;

}  // namespace cudabuild_cccl

#endif

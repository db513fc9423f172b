// Lets torch's dispatch macros take tensor.type(), as they did before torch 2.6.
#ifndef CUDABUILD_DISPATCH_H
#define CUDABUILD_DISPATCH_H

#include <ATen/core/DeprecatedTypeProperties.h>

namespace detail {
inline at::ScalarType scalar_type(const at::DeprecatedTypeProperties& type) {
  return type.scalarType();
}
}  // namespace detail

#endif

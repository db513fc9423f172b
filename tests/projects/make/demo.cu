#include <nccl.h>

#include <cstdio>

__global__ void kernel() {}

int main() {
  int version = 0;
  ncclGetVersion(&version);
  std::printf("%d\n", version == NCCL_VERSION_CODE);
}

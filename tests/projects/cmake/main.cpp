#include <cublas_v2.h>

#include <cstdio>

int answer();

int main() {
  int major = 0;
  cublasGetProperty(MAJOR_VERSION, &major);
  std::printf("%d %d\n", answer(), major);
}

__global__ void kernel() {}
int answer() { return 42; }

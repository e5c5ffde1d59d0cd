// The client that exec.py and small.py time.
#include "check.h"

const long COUNT = atol(getenv("COUNT") ?: "1");
int *x;
__global__ void add(int *x) { if (!threadIdx.x) ++*x; }

SCENARIO(first) { add<<<1, 64>>>(x = zeros(1)); }

SCENARIO(launches) {
  for (long i = 0; i < COUNT; i++) add<<<1, 64>>>(x);
}

SCENARIO(launches_with_waits) {
  for (long i = 0; i < COUNT; i++) add<<<1, 64>>>(x), hipDeviceSynchronize();
}

SCENARIO(calls) {
  int device;
  for (long i = 0; i < COUNT; i++) OK(hipGetDevice(&device));
}

SCENARIO(allocations) {
  static char host[1024];
  for (long i = 0; i < COUNT; i++) {
    void *device;
    OK(hipMalloc(&device, sizeof host));
    OK(hipMemcpy(device, host, sizeof host, hipMemcpyHostToDevice));
    OK(hipFree(device));
  }
}

SCENARIO(copies) {
  int *device = zeros(1 << 24), *host = (int *)calloc(1 << 24, 4);
  for (int i = 0; i < 16; i++) OK(hipMemcpy(i % 2 ? device : host, i % 2 ? host : device, 1 << 26, hipMemcpyDefault));
}

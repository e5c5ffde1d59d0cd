// The client that small.py times. Nearly all of its device code is the device library's printf.
#include "check.h"

__global__ void greet(int number) { printf("work-item %d has %d and %.2f\n", threadIdx.x, number, number / 4.0); }

SCENARIO(greeting) {
  greet<<<1, 1>>>(7);
  OK(hipDeviceSynchronize());
}

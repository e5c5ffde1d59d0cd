// Copies a box of 1 x 3 x 2 bytes, at (3, 1, 2) in a cube of side 4, to the device, and prints it.
#include <hip/hip_runtime_api.h>
#include <stdio.h>

int main(void) {
  char cube[64], box[6];
  for (int i = 0; i < 64; i++) cube[i] = i;
  void *device;
  if (hipMalloc(&device, sizeof box)) return 1;
  HIP_MEMCPY3D copy = {
      .srcMemoryType = hipMemoryTypeHost, .srcHost = cube, .srcPitch = 4, .srcHeight = 4,
      .srcXInBytes = 3, .srcY = 1, .srcZ = 2,
      .dstMemoryType = hipMemoryTypeDevice, .dstDevice = device, .dstPitch = 1, .dstHeight = 3,
      .WidthInBytes = 1, .Height = 3, .Depth = 2,
  };
  if (hipDrvMemcpy3D(&copy) || hipMemcpy(box, device, sizeof box, hipMemcpyDeviceToHost)) return 2;
  for (int i = 0; i < 6; i++) printf("%d\n", box[i]);
  return hipFree(device);
}

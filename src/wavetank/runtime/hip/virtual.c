// The server has the program make its own alias of the memory, so it needs the address of mremap.
#include <sys/mman.h>

int hipMemMap(uint64_t address, size_t size, size_t offset, uint64_t handle) {
  return remember(forward_hipMemMap(address, size, offset, handle, (uint64_t)mremap));
}

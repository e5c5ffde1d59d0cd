// What the generated libraries share: the connection to `wavetank exec`. wire.py is the other end.
#define _GNU_SOURCE
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "wire.h"

// Sends a call's packed arguments and gives its result, or 0 at once if it is posted.
uint64_t wavetank_call(uint32_t number, uint32_t flags, const void *arguments, size_t size);

// Bumped by the server whenever something that this process may have cached stops being true.
uint64_t wavetank_epoch(void);

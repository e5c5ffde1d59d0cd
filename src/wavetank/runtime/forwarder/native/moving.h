// Moves pages of the program into or out of a file that the server maps too, without changing their address.
#include <stddef.h>
#include <stdint.h>

enum { PAGE = 4096, PRIVATE = -1 };

// Afterwards the pages are `file`'s, at the offset of their address, or they are PRIVATE. Gives 0 on success.
// `at_fork` is for one page that leaves the file around a fork. It keeps what the page held as it left, so that
// only the program's changes go back. Only one thread may call this at a time.
__attribute__((visibility("hidden"))) int move_pages(char *start, size_t size, int file, uint8_t *at_fork);

// Undoes a side effect of LD_AUDIT. With an auditor, glibc fixes the size of static thread-local storage before it
// loads the program's libraries. One that needs much, such as jemalloc or ThreadSanitizer, then cannot load.
//
// A tunable adds room, but takes it from every thread's stack, so it cannot simply be set high. Instead, a process
// that turns out to need room starts again with just enough. None of its code has run by then.
#include "audit.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TUNABLE "glibc.rtld.optional_static_tls="
enum { USUAL_ROOM = 512, NEGLIGIBLE = 256 };  // bytes

static int uses_static_tls(struct link_map *library) {
  for (Elf64_Dyn *entry = library->l_ld; entry && entry->d_tag != DT_NULL; entry++)
    if (entry->d_tag == DT_FLAGS) return entry->d_un.d_val & DF_STATIC_TLS;
  return 0;
}

static size_t tls_size(struct link_map *library) {
  Elf64_Ehdr header = {0};
  Elf64_Phdr segment;
  size_t size = 0;
  int file = open(library->l_name, O_RDONLY | O_CLOEXEC);
  pread(file, &header, sizeof header, 0);
  for (int each = 0; each < header.e_phnum; each++)
    if (pread(file, &segment, sizeof segment, header.e_phoff + each * sizeof segment) > 0 && segment.p_type == PT_TLS)
      size = segment.p_memsz + segment.p_align;
  close(file);
  return size;
}

// The last setting is the one that counts.
static size_t room_in(const char *tunables) {
  size_t room = USUAL_ROOM;
  while ((tunables = strstr(tunables, TUNABLE))) room = strtoul(tunables += strlen(TUNABLE), 0, 0);
  return room;
}

// As the kernel was given them, which is not how `main` gets them if the dynamic linker was run by name.
static char **command_line(void) {
  FILE *file = fopen("/proc/self/cmdline", "re");
  char **words = 0;
  for (size_t count = 0, size; file; count++) {
    words = realloc(words, (count + 1) * sizeof *words);
    words[count] = 0;
    if (getdelim(&words[count], &size, 0, file) < 0) {
      words[count] = 0;
      fclose(file);
      break;
    }
  }
  return words;
}

// For each library that the program starts with.
void make_room_for(struct link_map *library) {
  static size_t needed;
  if (!uses_static_tls(library)) return;
  needed += tls_size(library);
  char *tunables = getenv("GLIBC_TUNABLES") ?: "";
  if (needed <= NEGLIGIBLE || USUAL_ROOM + needed <= room_in(tunables)) return;

  char *more, program[PATH_MAX] = "", **words = command_line();
  if (!words || readlink("/proc/self/exe", program, sizeof program - 1) < 0) return;
  if (asprintf(&more, "%s%s" TUNABLE "%zu", tunables, *tunables ? ":" : "", USUAL_ROOM + needed) < 0) return;
  setenv("GLIBC_TUNABLES", more, 1);
  execv(program, words);
}

// Keeps our variables in the environment of every process that the program starts, even one that it gives an
// environment of its own making, as `env -i` does.
//
// The wrappers take the place of the C library's functions in its symbol table, before anything is bound to them.
// la_symbind would do the same, but with it glibc starts malloc too early, which then never uses the heap. A
// library in LD_PRELOAD would too, but AddressSanitizer refuses to run behind one.
#include "audit.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// The auditor has a C library of its own, and so an `environ` of its own.
char **programs_environment(void) {
  static char ***variable;
  if (!variable) variable = dlsym(program, "environ");
  return *variable;
}

static size_t count(char *const *environment) {
  size_t entries = 0;
  while (environment && environment[entries]) entries++;
  return entries;
}

static char **complete(char **copy, char *const *environment) {
  size_t entries = count(environment);
  for (size_t each = 0; each < entries; each++) copy[each] = environment[each];
  for (int variable = 0; variable < VARIABLES; variable++)
    if (!find(environment, variable)) copy[entries++] = settings[variable];
  copy[entries] = 0;
  return copy;
}

// On the stack, because the caller may be the child of a vfork.
#define COMPLETED(environment) \
  complete(__builtin_alloca((count(environment) + VARIABLES + 1) * sizeof(char *)), environment)

static __typeof__(execve) *real_execve, *real_execvpe;
static __typeof__(posix_spawn) *real_spawn, *real_spawnp;
static __typeof__(fexecve) *real_fexecve;
static __typeof__(system) *real_system;
static __typeof__(popen) *real_popen;
static __typeof__(putenv) *real_putenv;

static int our_execve(const char *path, char *const *arguments, char *const *environment) {
  return real_execve(path, arguments, COMPLETED(environment));
}

static int our_execvpe(const char *file, char *const *arguments, char *const *environment) {
  return real_execvpe(file, arguments, COMPLETED(environment));
}

static int our_execv(const char *path, char *const *arguments) {
  return our_execve(path, arguments, programs_environment());
}

static int our_execvp(const char *file, char *const *arguments) {
  return our_execvpe(file, arguments, programs_environment());
}

static int our_fexecve(int file, char *const *arguments, char *const *environment) {
  return real_fexecve(file, arguments, COMPLETED(environment));
}

// Declares `arguments`, with those from `first` to the null pointer, and leaves `rest` just after that.
#define GATHER(first)                                                           \
  va_list rest;                                                                 \
  size_t entries = 1;                                                           \
  va_start(rest, first);                                                        \
  for (char *word = first; word; word = va_arg(rest, char *)) entries++;        \
  va_end(rest);                                                                 \
  char *arguments[entries];                                                     \
  arguments[0] = first;                                                         \
  va_start(rest, first);                                                        \
  for (size_t each = 1; each < entries; each++) arguments[each] = va_arg(rest, char *)

static int our_execl(const char *path, char *first, ...) {
  GATHER(first);
  return our_execv(path, arguments);
}

static int our_execlp(const char *file, char *first, ...) {
  GATHER(first);
  return our_execvp(file, arguments);
}

static int our_execle(const char *path, char *first, ...) {
  GATHER(first);
  return our_execve(path, arguments, va_arg(rest, char **));
}

// For the two functions that can only pass on the program's own.
static void complete_programs_environment(void) {
  for (int variable = 0; variable < VARIABLES; variable++)
    if (!find(programs_environment(), variable)) real_putenv(settings[variable]);
}

static int our_system(const char *command) {
  complete_programs_environment();
  return real_system(command);
}

static FILE *our_popen(const char *command, const char *mode) {
  complete_programs_environment();
  return real_popen(command, mode);
}

static int our_spawn(pid_t *child, const char *path, const posix_spawn_file_actions_t *actions,
                     const posix_spawnattr_t *attributes, char *const *arguments, char *const *environment) {
  return real_spawn(child, path, actions, attributes, arguments, COMPLETED(environment));
}

static int our_spawnp(pid_t *child, const char *file, const posix_spawn_file_actions_t *actions,
                      const posix_spawnattr_t *attributes, char *const *arguments, char *const *environment) {
  return real_spawnp(child, file, actions, attributes, arguments, COMPLETED(environment));
}

static const struct wrapper { const char *name; void *function, **real; } wrappers[] = {
    {"execve", our_execve, (void **)&real_execve},
    {"execvpe", our_execvpe, (void **)&real_execvpe},
    {"execv", our_execv},
    {"execvp", our_execvp},
    {"fexecve", our_fexecve, (void **)&real_fexecve},
    {"execl", our_execl},
    {"execlp", our_execlp},
    {"execle", our_execle},
    {"system", our_system, (void **)&real_system},
    {"popen", our_popen, (void **)&real_popen},
    {"putenv", 0, (void **)&real_putenv},
    {"posix_spawn", our_spawn, (void **)&real_spawn},
    {"posix_spawnp", our_spawnp, (void **)&real_spawnp},
    {0},
};

static void *table(struct link_map *library, int tag) {
  for (Elf64_Dyn *entry = library->l_ld; entry->d_tag != DT_NULL; entry++)
    if (entry->d_tag == tag) return (void *)entry->d_un.d_ptr;
  return 0;
}

// Only the hash table tells: the last symbol ends the chain of the last bucket in use.
static size_t symbol_count(struct link_map *library) {
  struct { uint32_t buckets, first_symbol, filter_words, shift; uint64_t filter[]; } *hash = table(library, DT_GNU_HASH);
  if (!hash) return 0;
  uint32_t *buckets = (uint32_t *)(hash->filter + hash->filter_words);
  uint32_t *chains = buckets + hash->buckets - hash->first_symbol;
  uint32_t last = hash->first_symbol;
  for (uint32_t each = 0; each < hash->buckets; each++)
    if (buckets[each] > last) last = buckets[each];
  while (!(chains[last] & 1)) last++;
  return last + 1;
}

void wrap_exec_functions(struct link_map *libc) {
  enum { OLD_VERSION = 0x8000 };
  Elf64_Sym *symbols = table(libc, DT_SYMTAB);
  Elf64_Half *versions = table(libc, DT_VERSYM);
  char *names = table(libc, DT_STRTAB);
  int memory = open("/proc/self/mem", O_WRONLY | O_CLOEXEC);  // through which read-only pages can be written
  for (size_t index = 0, end = symbol_count(libc); index < end; index++) {
    if (versions[index] & OLD_VERSION) continue;
    for (const struct wrapper *each = wrappers; each->name; each++) {
      const char *name = names + symbols[index].st_name;
      if (*name != *each->name || strcmp(name, each->name)) continue;
      if (each->real) *each->real = (void *)(libc->l_addr + symbols[index].st_value);
      Elf64_Addr offset = (Elf64_Addr)each->function - libc->l_addr;
      if (each->function) pwrite(memory, &offset, sizeof offset, (off_t)&symbols[index].st_value);
    }
  }
  close(memory);
}

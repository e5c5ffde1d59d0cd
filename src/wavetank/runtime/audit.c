// The dynamic linker loads this into every process of the run, because LD_AUDIT names it. See rtld-audit(7).
//
// It gives the process our libraries wherever it looks for ROCm's, notes which program the process runs, and
// sees that the processes it starts get the same treatment. redirection.py sets the variables that it reads.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { AUDIT, LIBRARIES, ROLL, SERVER, VARIABLES };
static const char *const names[VARIABLES] = {"LD_AUDIT=", "WAVETANK_LIBRARIES=", "WAVETANK_ROLL=", "WAVETANK_SERVER="};
static char *settings[VARIABLES];  // each as NAME=VALUE, copied before the program can change it

static char *find(char *const *environment, int variable) {
  for (; environment && *environment; environment++)
    if (!strncmp(*environment, names[variable], strlen(names[variable]))) return *environment;
  return 0;
}

static char *value(int variable) { return settings[variable] + strlen(names[variable]); }

// Appends the process id, a space, the program's path and a zero byte, in one write.
static void sign_the_roll(void) {
  char record[PATH_MAX + 16];
  int start = sprintf(record, "%d ", getpid());
  ssize_t length = readlink("/proc/self/exe", record + start, PATH_MAX);
  int roll = length < 0 ? -1 : open(value(ROLL), O_WRONLY | O_APPEND | O_CLOEXEC);
  if (roll < 0) return;
  record[start + length] = 0;
  write(roll, record, start + length + 1);
  close(roll);
}

// Replacing libraries

enum { MOST_LIBRARIES = 8 };
static struct { char *stem, *path; } libraries[MOST_LIBRARIES];
static int library_count;

// They are given as STEM=PATH:STEM=PATH.
static void read_libraries(void) {
  char *rest = strdup(value(LIBRARIES));
  for (; rest && library_count < MOST_LIBRARIES; library_count++) {
    libraries[library_count].stem = strsep(&rest, "=");
    libraries[library_count].path = strsep(&rest, ":");
  }
}

// A stem is followed by ".so" and any version. A copy in a wheel has a hash in between: libamdhip64-1a2b3c4d.so.6.
static char *replacement(const char *path) {
  const char *file = basename(path);
  for (int each = 0; each < library_count; each++) {
    size_t length = strlen(libraries[each].stem);
    if (strncmp(file, libraries[each].stem, length)) continue;
    const char *rest = file + length;
    if (*rest == '-') rest += 1 + strspn(rest + 1, "0123456789abcdef");
    if (!strncmp(rest, ".so", 3)) return libraries[each].path;
  }
  return 0;
}

// A bare name stays as it is, since symbol versions are looked up under it. The file that the search finds is
// replaced instead, or else its last resort.
char *la_objsearch(const char *name, uintptr_t *cookie, unsigned flag) {
  char *ours = replacement(name);
  if (!ours || !strchr(name, '/')) return (char *)name;
  return flag == LA_SER_DEFAULT || !access(name, F_OK) ? ours : (char *)name;
}

// Following a process that starts another with an environment of its own making, as `env -i` does

// This library has a C library of its own, with its own `environ` and `errno`. These are the program's.
static struct link_map *program, *programs_libc;
static char ***programs_environ;
static __typeof__(execve) *real_execve, *real_execvpe;
static __typeof__(posix_spawn) *real_spawn, *real_spawnp;

static void look_up(void) {
  if (programs_environ) return;
  real_execve = dlsym(program, "execve");
  real_execvpe = dlsym(program, "execvpe");
  real_spawn = dlsym(program, "posix_spawn");
  real_spawnp = dlsym(program, "posix_spawnp");
  programs_environ = dlsym(program, "environ");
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

static int our_execve(const char *path, char *const *arguments, char *const *environment) {
  look_up();
  return real_execve(path, arguments, COMPLETED(environment));
}

static int our_execvpe(const char *file, char *const *arguments, char *const *environment) {
  look_up();
  return real_execvpe(file, arguments, COMPLETED(environment));
}

static int our_execv(const char *path, char *const *arguments) {
  look_up();
  return our_execve(path, arguments, *programs_environ);
}

static int our_execvp(const char *file, char *const *arguments) {
  look_up();
  return our_execvpe(file, arguments, *programs_environ);
}

static int our_spawn(pid_t *child, const char *path, const posix_spawn_file_actions_t *actions,
                     const posix_spawnattr_t *attributes, char *const *arguments, char *const *environment) {
  look_up();
  return real_spawn(child, path, actions, attributes, arguments, COMPLETED(environment));
}

static int our_spawnp(pid_t *child, const char *file, const posix_spawn_file_actions_t *actions,
                      const posix_spawnattr_t *attributes, char *const *arguments, char *const *environment) {
  look_up();
  return real_spawnp(child, file, actions, attributes, arguments, COMPLETED(environment));
}

static const struct { const char *name; void *function; } wrappers[] = {
    {"execve", our_execve}, {"execvpe", our_execvpe},   {"execv", our_execv},
    {"execvp", our_execvp}, {"posix_spawn", our_spawn}, {"posix_spawnp", our_spawnp},
};

__attribute__((visibility("hidden"))) void make_room_for(struct link_map *library);  // in static_tls.c
static int starting = 1;  // the libraries that the program is linked against are still being loaded

unsigned la_objopen(struct link_map *object, Lmid_t namespace, uintptr_t *cookie) {
  if (namespace != LM_ID_BASE) return 0;
  if (!strcmp(basename(object->l_name), "libc.so.6")) {
    programs_libc = object;
    return LA_FLG_BINDTO;
  }
  if (!program) program = object;
  else if (starting) make_room_for(object);
  return LA_FLG_BINDFROM;
}

void la_activity(uintptr_t *cookie, unsigned activity) {
  if (program && activity == LA_ACT_CONSISTENT) starting = 0;
}

uintptr_t la_symbind64(Elf64_Sym *symbol, unsigned index, uintptr_t *from, uintptr_t *to, unsigned *flags,
                       const char *name) {
  *flags |= LA_SYMB_NOPLTENTER | LA_SYMB_NOPLTEXIT;
  if (*flags & LA_SYMB_DLSYM || *to != (uintptr_t)programs_libc) return symbol->st_value;
  for (size_t each = 0; each < sizeof wrappers / sizeof *wrappers; each++)
    if (!strcmp(name, wrappers[each].name)) return (uintptr_t)wrappers[each].function;
  return symbol->st_value;
}

// Just before `main`. A wrapper looks them up itself only if a constructor calls it: after a fork that is unsafe.
void la_preinit(uintptr_t *cookie) { look_up(); }

// Zero has the dynamic linker drop this library.
unsigned la_version(unsigned offered) {
  for (int variable = 0; variable < VARIABLES; variable++) {
    char *setting = find(environ, variable);
    if (!setting) return 0;
    settings[variable] = strdup(setting);
  }
  read_libraries();
  sign_the_roll();
  return offered < LAV_CURRENT ? offered : LAV_CURRENT;
}

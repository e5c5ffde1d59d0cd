// A move copies the pages and then maps the copy over them. A write in between would be lost, and the pages
// may hold anything: other threads' data, the heap's records, or the caller's own stack.
//
// So a helper does it, while no thread of the program runs. The helper shares the program's memory but is a
// process of its own, so SIGSTOP stops the program and not the helper. The caller waits as it does in vfork.
// A stopped thread may hold any lock of the C library or of a sanitizer, so the helper makes only system calls.
#define _GNU_SOURCE
#include "moving.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

// The C library's clone, under the name that ThreadSanitizer does not take for a fork.
int __clone(int (*function)(void *), void *stack, int flags, void *argument, ...);

enum { STACK = 1 << 16, READ_WRITE = PROT_READ | PROT_WRITE };

// It has a mapping of its own, so that it is never on a page that moves.
struct move {
  char *start;
  size_t size;
  int file;
  uint8_t *at_fork;
  long program, caller;  // a process id and a thread id
  int threads;           // the program's folder of them, under /proc
  int failed;
  _Alignas(16) char stack[STACK];
};

static long number_in(const char *name) {
  long number = 0;
  for (; *name >= '0' && *name <= '9'; name++) number = 10 * number + *name - '0';
  return number;
}

// Its state follows the last parenthesis in its `stat`: stopped, stopped by a debugger, or ended.
static int is_at_rest(struct move *move, const char *thread) {
  char text[64], state = 'X';
  int folder = syscall(SYS_openat, move->threads, thread, O_PATH);
  int file = syscall(SYS_openat, folder, "stat", O_RDONLY);
  long length = syscall(SYS_read, file, text, sizeof text);
  syscall(SYS_close, file);
  syscall(SYS_close, folder);
  for (long at = 0; at + 2 < length; at++)
    if (text[at] == ')') state = text[at + 2];
  return state == 'T' || state == 't' || state == 'Z' || state == 'X';
}

// Tells each of the other threads to stop. Gives how many there are, and how many of those still run.
static int ask_to_stop(struct move *move, int *running) {
  _Alignas(8) char entries[PAGE];
  int others = 0;
  *running = 0;
  syscall(SYS_lseek, move->threads, 0L, SEEK_SET);
  for (long size; (size = syscall(SYS_getdents64, move->threads, entries, sizeof entries)) > 0;) {
    struct dirent64 *entry;
    for (long at = 0; at < size; at += entry->d_reclen) {
      entry = (struct dirent64 *)(entries + at);
      long thread = number_in(entry->d_name);
      if (!thread || thread == move->caller) continue;
      syscall(SYS_tgkill, move->program, thread, SIGSTOP);
      others++;
      if (!is_at_rest(move, entry->d_name)) ++*running;
    }
  }
  return others;
}

// Adds zero to a word of each page, atomically, in a way that fails instead of faulting.
static int is_writable(struct move *move) {
  int add_zero = FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_LT, 0);
  for (char *page = move->start; page < move->start + move->size; page += PAGE)
    if (syscall(SYS_futex, page, FUTEX_WAKE_OP_PRIVATE, 0, 0L, page, add_zero) < 0) return 0;
  return 1;
}

// Not memcpy, which AddressSanitizer would check: whole pages include its red zones.
static void copy_pages(struct move *move, uint8_t *copy) {
  volatile uint8_t *old = (uint8_t *)move->start;
  if (!move->at_fork) {
    for (size_t word = 0; word < move->size / 8; word++) ((uint64_t *)copy)[word] = ((volatile uint64_t *)old)[word];
    return;
  }
  for (size_t at = 0; at < move->size; at++) {
    if (move->file == PRIVATE) move->at_fork[at] = copy[at] = old[at];
    else if (old[at] != move->at_fork[at]) copy[at] = old[at];  // a kernel may have written the others
  }
}

static int replace_pages(struct move *move) {
  if (!is_writable(move)) return 1;
  long copy = move->file == PRIVATE
                  ? syscall(SYS_mmap, 0L, move->size, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0L)
                  : syscall(SYS_mmap, 0L, move->size, READ_WRITE, MAP_SHARED, move->file, move->start);
  if (copy == -1) return 1;
  copy_pages(move, (uint8_t *)copy);
  if (syscall(SYS_mremap, copy, move->size, move->size, MREMAP_MAYMOVE | MREMAP_FIXED, move->start) != -1) return 0;
  syscall(SYS_munmap, copy, move->size);
  return 1;
}

static int helper(void *argument) {
  struct move *move = argument;
  int others, running;
  while ((others = ask_to_stop(move, &running)) && running) syscall(SYS_sched_yield);
  move->failed = replace_pages(move);
  if (others) syscall(SYS_kill, move->program, SIGCONT);
  return 0;
}

int move_pages(char *start, size_t size, int file, uint8_t *at_fork) {
  static struct move *move;
  if (!move) {
    void *place = mmap(0, sizeof *move, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (place == MAP_FAILED) return 1;
    move = place;
  }
  move->start = start;
  move->size = size;
  move->file = file;
  move->at_fork = at_fork;
  move->program = syscall(SYS_getpid);
  move->caller = syscall(SYS_gettid);
  move->failed = 1;
  move->threads = open("/proc/self/task", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (move->threads < 0) return 1;

  sigset_t all, before;  // the helper must not run the program's handlers
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  // It sends no SIGCHLD, so the program's own calls of `wait` do not see it.
  int child = __clone(helper, move->stack + STACK, CLONE_VM | CLONE_FILES | CLONE_VFORK, move);
  if (child > 0) syscall(SYS_wait4, child, 0L, __WCLONE, 0L);
  pthread_sigmask(SIG_SETMASK, &before, 0);
  close(move->threads);
  return move->failed;
}

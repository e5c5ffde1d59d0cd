// Keeps the answers to calls that only ask, so that asking again does not leave the process.
//
// The server says whether an answer may be kept, and how many bytes it wrote through each output pointer.
// An answer holds until the epoch changes. Each thread keeps its own, since each has its own current device.
#include "client.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum { SLOT_BITS = 8, WAYS = 4, MOST_ARGUMENTS = 6, MOST_OUTPUTS = 2 };

// An output pointer counts only as null or not.
struct question { uint64_t number, caller, arguments[MOST_ARGUMENTS]; };
struct entry { struct question question; wt_answer answer; char written[]; };
struct memory { char *stack_start, *stack_end; struct entry *entries[(1 << SLOT_BITS) + WAYS]; };

static pthread_key_t memory_key;

static struct memory *own_memory(void) {
  struct memory *memory = pthread_getspecific(memory_key);
  if (memory || !(memory = calloc(1, sizeof *memory))) return memory;
  pthread_setspecific(memory_key, memory);
  int saved = errno;
  pthread_attr_t attributes;
  size_t size;
  if (!pthread_getattr_np(pthread_self(), &attributes)) {
    pthread_attr_getstack(&attributes, (void **)&memory->stack_start, &size);
    memory->stack_end = memory->stack_start + size;
    pthread_attr_destroy(&attributes);
  }
  errno = saved;
  return memory;
}

static void forget(void *own) {
  struct memory *memory = own;
  for (size_t i = 0; i < sizeof memory->entries / sizeof *memory->entries; i++) free(memory->entries[i]);
  free(memory);
}

// Not through the C library: a sanitizer does not see the server's accesses either.
int wavetank_copy(void *to, const void *from, size_t size) {
  struct iovec target = {to, size}, source = {(void *)from, size};
  int saved = errno;
  long done = syscall(SYS_process_vm_readv, getpid(), &target, 1L, &source, 1L, 0L);
  errno = saved;
  return done == size;
}

// Most outputs are our callers' local variables, which are sure to be writable.
int wavetank_store(void *to, const void *from, size_t size) {
  struct memory *memory = own_memory();
  char *frame = __builtin_frame_address(0), *start = to;
  if (!memory || frame < memory->stack_start || start < frame || start >= memory->stack_end ||
      size > memory->stack_end - start)
    return wavetank_copy(to, from, size);
  memcpy(to, from, size);
  return 1;
}

// The question's own entry, or else a stale one nearby, or else the one to give up.
static struct entry **slot_for(struct memory *memory, const struct question *question, uint64_t epoch) {
  uint64_t hash = question->number + question->caller;
  for (int i = 0; i < MOST_ARGUMENTS; i++) hash = (hash + question->arguments[i]) * 0x9e3779b97f4a7c15 + i;
  struct entry **first = &memory->entries[hash >> (64 - SLOT_BITS)];
  for (struct entry **slot = first; slot < first + WAYS; slot++)
    if (!*slot || (*slot)->answer.epoch != epoch || !memcmp(&(*slot)->question, question, sizeof *question)) return slot;
  return first;
}

static int replay(const struct entry *entry, char **pointers) {
  const char *from = entry->written;
  for (int i = 0; i < MOST_OUTPUTS; from += entry->answer.sizes[i++])
    if (entry->answer.sizes[i] && !wavetank_store(pointers[i], from, entry->answer.sizes[i])) return 0;
  return 1;
}

static void keep(struct entry **slot, const struct question *question, wt_answer answer, char **pointers) {
  free(*slot);
  struct entry *entry = *slot = malloc(sizeof *entry + answer.sizes[0] + answer.sizes[1]);
  if (!entry) return;
  entry->question = *question;
  entry->answer = answer;
  char *to = entry->written;
  for (int i = 0; i < MOST_OUTPUTS; to += answer.sizes[i++])
    if (answer.sizes[i]) memcpy(to, pointers[i], answer.sizes[i]);
}

uint64_t wavetank_ask(uint32_t number, uint32_t flags, const void *arguments, size_t size, uint32_t outputs,
                      const void *caller) {
  struct question question = {number, (uint64_t)caller};
  char *pointers[MOST_OUTPUTS] = {0};
  memcpy(question.arguments, arguments, size);
  for (int i = 0, count = 0; i < MOST_ARGUMENTS; i++)
    if (outputs >> i & 1) {
      pointers[count++] = (char *)question.arguments[i];
      question.arguments[i] = question.arguments[i] != 0;
    }

  struct memory *memory = own_memory();
  if (!memory) return wavetank_call(number, flags, arguments, size);
  uint64_t epoch = wavetank_epoch();
  struct entry *entry = *slot_for(memory, &question, epoch);
  int is_known = entry && entry->answer.epoch == epoch && !memcmp(&entry->question, &question, sizeof question);
  if (is_known && replay(entry, pointers)) return entry->answer.result;

  wt_answer answer = wavetank_exchange(number, flags, arguments, size);
  if (answer.epoch) keep(slot_for(memory, &question, answer.epoch), &question, answer, pointers);
  return answer.result;
}

__attribute__((constructor)) static void start(void) { pthread_key_create(&memory_key, forget); }

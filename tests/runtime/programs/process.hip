// A program that does what its first argument names, as a process rather than as a user of HIP.
#include <hip/hip_runtime.h>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <fcntl.h>
#include <map>
#include <string>
#include <sys/mman.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

#define EXPECT(condition) \
  if (!(condition)) printf("line %d: %s\n", __LINE__, #condition), exit(9)

__global__ void fill(int *x) { x[threadIdx.x] = 1; }
__global__ void square(int *x) { x[threadIdx.x] *= x[threadIdx.x]; }
__global__ void count_up(volatile long *x) { for (;;) *x = *x + 1; }
__global__ void await_flag(volatile int *flag) { while (!*flag) {} }
__global__ void say(char escape) { printf("%c[2Jtext\nerror[forged]: by a kernel\n", escape); }
__global__ void early_use(int *x) {
  int value;
  asm volatile("global_load_dword %0, %1, off" : "=&v"(value) : "v"(x));
  x[1] = value + 1;
}

int *allocate() {
  int *x;
  EXPECT(hipMalloc(&x, 16 * sizeof *x) == hipSuccess);
  return x;
}

void sound() {
  int *x = allocate();
  fill<<<1, 16>>>(x);
  hipDeviceSynchronize();
  EXPECT(x[15] == 1);
  hipFree(x);
}

void overrun() { fill<<<1, 64>>>(allocate()); }

// Every 2 TiB of the upper half of the address space gets a page.
void crowded() {
  for (uintptr_t at = 1ul << 46; at < 0x7e00ul << 32; at += 1ul << 41)
    mmap((void *)at, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
  sound();
}

void own_handler() { signal(SIGSEGV, [](int) { _exit(8); }); }

// The host sets device memory with a store and with a system call, before and after many other allocations.
void host_writes() {
  own_handler();
  int *stored = allocate(), *filled = allocate(), *old = allocate();
  for (int i = 0; i < 16; i++) stored[i] = i;
  EXPECT(read(open("/dev/zero", O_RDONLY), filled, 64) == 64);
  square<<<1, 16>>>(stored);
  square<<<1, 16>>>(filled);
  hipDeviceSynchronize();
  EXPECT(write(open("/dev/null", O_WRONLY), stored, 64) == 64 && stored[5] == 25);
  for (int i = 0; i < 300; i++) allocate();
  for (int i = 0; i < 16; i++) old[i] = i;
  square<<<1, 16>>>(old);
}

void host_writes_another() {
  int *written = allocate(), *unwritten = allocate();
  written[0] = 1;
  square<<<1, 16>>>(unwritten);
}

// Two threads use the rest of a page that is registered, unregistered and forked again and again.
void busy_page() {
  own_handler();
  struct alignas(4096) { int array[16]; std::atomic<long> total; char byte; } static page;
  std::atomic<bool> done{};
  long added = 0, failed_reads = 0;
  std::thread adder([&] {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, 0);
    for (; !done; added++) page.total++;
  });
  std::thread reader([&] {
    for (int zeros = open("/dev/zero", O_RDONLY); !done;) failed_reads += read(zeros, &page.byte, 1) != 1;
  });
  for (int round = 0; round < 20; round++) {
    EXPECT(hipHostRegister(page.array, sizeof page.array, 0) == hipSuccess);
    if (fork() == 0) _exit(0);
    wait(0);
    EXPECT(hipHostUnregister(page.array) == hipSuccess);
  }
  done = true;
  adder.join();
  reader.join();
  EXPECT(page.total == added && failed_reads == 0);
}

// A kernel waits for another process, through a registered mapping of a file, and then writes to that file.
void shared_file() {
  int file = memfd_create("shared", 0), value = 1;
  EXPECT(ftruncate(file, 8192) == 0);
  if (fork() == 0) usleep(1000000), pwrite(file, &value, 4, 4096 + 64), _exit(0);
  int *x = (int *)mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 4096) + 16;
  EXPECT(hipHostRegister(x, 64, 0) == hipSuccess);
  await_flag<<<1, 1>>>(x);
  fill<<<1, 16>>>(x);
  EXPECT(hipDeviceSynchronize() == hipSuccess && hipHostUnregister(x) == hipSuccess);
  EXPECT(pread(file, &value, 4, 4096 + 64 + 60) == 4 && value == 1);
  wait(0);
}

// The same through anonymous memory. If that is refused, it must still be shared.
void shared_anonymous() {
  int *x = (int *)mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  hipError_t status = hipHostRegister(x, 64, 0);
  if (fork() == 0) usleep(300000), *x = 1, _exit(0);
  if (status == hipSuccess) await_flag<<<1, 1>>>(x);
  EXPECT(hipDeviceSynchronize() == hipSuccess);
  wait(0);
  EXPECT(*x == 1);
  puts(hipGetErrorName(status));
}

void shared_read_only() {
  int file = memfd_create("shared", 0), value = 1;
  EXPECT(ftruncate(file, 4096) == 0);
  int *x = (int *)mmap(0, 4096, PROT_READ, MAP_SHARED, file, 0);
  EXPECT(hipHostRegister(x, 64, hipHostRegisterReadOnly) == hipSuccess);
  EXPECT(pwrite(file, &value, 4, 0) == 4);
  await_flag<<<1, 1>>>(x);
  EXPECT(hipDeviceSynchronize() == hipSuccess && hipHostUnregister(x) == hipSuccess);
}

void partly_shared() {
  char *x = (char *)mmap(0, 3 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mmap(x + 4096, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  EXPECT(hipHostRegister(x, 3 * 4096, 0) == hipErrorNotSupported);
}

// A kernel waits for a flag that the third signal sets. `send` has one sent later.
void await_signal(int number, void (*send)()) {
  static int *flag, count;
  static void (*again)();
  again = send;
  EXPECT(hipHostMalloc(&flag, 4) == hipSuccess);
  *flag = 1;
  await_flag<<<1, 1>>>(flag);  // so that translation does not outlast the wait
  EXPECT(hipDeviceSynchronize() == hipSuccess);
  *flag = 0;
  signal(number, [](int) { ++count < 3 ? again() : void(*flag = 1); });
  send();
  await_flag<<<1, 1>>>(flag);
  puts(hipGetErrorName(hipDeviceSynchronize()));
}

void set_timer() {
  timer_t timer;
  itimerspec soon = {{}, {0, 200'000'000}};
  EXPECT(timer_create(CLOCK_MONOTONIC, 0, &timer) == 0 && timer_settime(timer, 0, &soon, 0) == 0);
}

void signal_from_child() {
  static int calls;
  if (calls++ || fork()) return;
  for (int i = 0; i < 3; i++) usleep(200000), kill(getppid(), SIGUSR1);
  _exit(0);
}

void endless() {
  signal(SIGINT, [](int) {});
  int *x = allocate();
  early_use<<<1, 1>>>(x);
  hipDeviceSynchronize();
  count_up<<<1, 1>>>((long *)x);
  puts("launched");
  fflush(stdout);
  hipDeviceSynchronize();
}

void two_errors() {
  early_use<<<1, 1>>>(allocate());
  hipDeviceSynchronize();
  puts("went on");
  fflush(stdout);
  fill<<<1, 2048>>>(allocate());
}

int main(int, char **arguments) {
  std::map<std::string, void (*)()> scenarios = {
      {"sound", sound},
      {"overrun", overrun},
      {"crowded", crowded},
      {"host_writes", host_writes},
      {"host_writes_another", host_writes_another},
      {"busy_page", busy_page},
      {"shared_file", shared_file},
      {"shared_anonymous", shared_anonymous},
      {"shared_read_only", shared_read_only},
      {"partly_shared", partly_shared},
      {"alarm", [] { await_signal(SIGALRM, [] { ualarm(200000, 0); }); }},
      {"timer", [] { await_signal(SIGALRM, set_timer); }},
      {"child_signals", [] { await_signal(SIGUSR1, signal_from_child); }},
      {"no_alarm", [] { signal(SIGUSR1, [](int) {}), await_signal(SIGALRM, [] {}); }},
      {"spent_alarm", [] { ualarm(300000, 0), await_signal(SIGALRM, [] {}); }},
      {"endless", endless},
      {"two_errors", two_errors},
      {"print", [] { say<<<1, 1>>>('\033'); }},
      {"sound_then_exit", [] { fill<<<1, 16>>>(allocate()), _exit(0); }},
      {"overrun_then_exit", [] { overrun(), _exit(0); }},
      {"unset_then_exit", [] { square<<<1, 16>>>(allocate()), _exit(0); }},
      {"endless_then_exit", [] { count_up<<<1, 1>>>((long *)allocate()), _exit(0); }},
      {"leaks", [] { for (int *x : {allocate(), allocate()}) fill<<<1, 16>>>(x); hipMalloc(new void *, 100); }},
      {"linger", [] { allocate(), puts("ready"), fflush(stdout), pause(); }},
  };
  scenarios.at(arguments[1])();
}

// Spends its time in one awkward shape of stack.
//
//   ./shapes MODE SECONDS [ARGUMENT...]
#define _GNU_SOURCE
#include <ctype.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))
// Lets one source give binaries that differ.
#ifndef WORK
#define WORK work
#endif

static volatile unsigned long sink;
static double seconds;
static char **arguments;
#ifdef LARGE_TLS
__thread volatile char large_tls[200000] = {1};
#endif

static double now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

// Runs for `seconds` of the thread's CPU time, so that a busy machine gives as many samples.
#define REPEAT(times) \
    for (double end = now(CLOCK_THREAD_CPUTIME_ID) + seconds; now(CLOCK_THREAD_CPUTIME_ID) < end;) \
        for (int i = 0; i < (times); i++)

KEEP void WORK(void) { REPEAT(100000) sink++; }
KEEP void plain(void) { WORK(); sink++; }

KEEP void in_syscall(void) {
    static char buffer[1 << 20];
    int zero = open("/dev/zero", O_RDONLY);
    REPEAT(10) sink += read(zero, buffer, sizeof buffer);
}

KEEP void in_vdso(void) { REPEAT(10000) sink += now(CLOCK_MONOTONIC); }

// Nearly all of its instructions are prologue and epilogue.
KEEP long tiny(long a, long b, long c, int depth) {
    if (!depth) return a;
    long d = tiny(b, c, a, depth - 1);
    return (d ^ a) * b + c;
}
KEEP void in_prologues(void) { REPEAT(10000) sink += tiny(i, 2, 3, 3); }

KEEP void in_plt(void) {
    // The less the function does, the more samples land in its stub.
    REPEAT(100000) sink += (toascii)(sink);
}

#ifndef STATIC
static void leave(int signal) { _exit(signal != SIGVTALRM); }
// Some processors hardly ever take an interrupt in a stub, so this one is made to jump to itself.
KEEP void stuck_in_plt(void) {
    char *stub;
#ifdef __aarch64__
    // The call itself says how far away the stub is, and the stub leaves its slot in x16.
    char **slot;
    unsigned *call;
    sink += (toascii)(sink);
    __asm__ volatile("1: bl toascii; mov %0, x16; adr %1, 1b" : "=r"(slot), "=r"(call) : : "x0", "x16", "x17", "x30");
    *slot = stub = (char *)(call + ((int)(*call << 6) >> 6));
#else
    __asm__("lea toascii@PLT(%%rip), %0" : "=r"(stub));
    char *jump = memmem(stub, 16, "\xff\x25", 2);
    *(char **)(jump + 6 + *(int *)(jump + 2)) = stub;
#endif
    signal(SIGVTALRM, leave);
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_sec = seconds}, NULL);
    sink += (toascii)(sink);
}
#endif

KEEP void handler(int signal) { WORK(); sink += signal; }
KEEP void in_signal(void) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
    raise(SIGUSR1);
    sink++;
}
KEEP void on_signal_stack(void) {
    sigaltstack(&(stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16}, NULL);
    in_signal();
    sink++;
}

// A variable-length array beside an over-aligned one makes gcc describe the frame with expressions.
KEEP void realigned(void) {
    volatile char aligned[64] __attribute__((aligned(64))), variable[sink % 7 + 1];
    aligned[0] = variable[0] = 1;
    WORK();
    sink += aligned[0] + variable[0];
}

KEEP void over_hole(void) {
    char room[3 * 4096];
    void *page = (void *)(((unsigned long)room + 4095) & ~4095UL);
    mprotect(page, 4096, PROT_NONE);
    WORK();
    mprotect(page, 4096, PROT_READ | PROT_WRITE);
}

KEEP void in_fiber(void) {
    static ucontext_t caller, fiber;
    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = malloc(1 << 18), .ss_size = 1 << 18};
    fiber.uc_link = &caller;
    makecontext(&fiber, plain, 0);
    swapcontext(&caller, &fiber);
}

#ifdef __x86_64__
// No unwind table, and its frame pointer leads to a forged frame that "returns" into `plain`.
void no_table(void (*callee)(void), void *forged);
__asm__(".text\n.type no_table, @function\nno_table:\n"
        "push %rbp\nmov %rsi, %rbp\ncall *%rdi\npop %rbp\nret\n.size no_table, .-no_table");
KEEP void without_table(void) {
    char *forged[8] = {NULL, (char *)plain + 5};
    no_table(WORK, forged);
    sink++;
}

// No unwind table either. Its instructions lead to an address in `plain` that follows no call.
void no_return(void (*callee)(void), void *forged);
__asm__(".text\n.type no_return, @function\nno_return:\n"
        "push %rsi\npush %rsi\npush %rsi\ncall *%rdi\nxor %edi, %edi\nmov $231, %eax\nsyscall\n"
        "pop %rax\nret\n.size no_return, .-no_return");
KEEP void past_forged_return(void) { no_return(WORK, (char *)plain + 1); }
#endif

KEEP void *thread_main(void *name) {
    pthread_setname_np(pthread_self(), name);
    WORK();
    return NULL;
}
KEEP void in_thread(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, thread_main, arguments[0] ? arguments[0] : "helper");
    pthread_join(thread, NULL);
}
KEEP void without_main_thread(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, thread_main, "survivor");
    pthread_exit(NULL);
}

// Calls WORK from generated code. With an argument, it lists that code under that name in a perf map.
KEEP void through_jit(void) {
#ifdef __aarch64__
    // Its frame is larger than its record, so the frame pointer does not show where its caller's is.
    static const unsigned code[] = {0xa9bc7bfd, 0x910003fd, 0xd63f0000, 0xa8c47bfd, 0xd65f03c0};
#else
    static const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
#endif
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, code, sizeof code);
    __builtin___clear_cache(page, (char *)page + sizeof code);
    char path[64];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = arguments[0] ? fopen(path, "w") : NULL;
    if (map) {
        fprintf(map, "%lx %zx %s\n", (unsigned long)page, sizeof code, arguments[0]);
        fclose(map);
    }
    printf("%d %lx\n", getpid(), (unsigned long)page);
    fflush(stdout);
    ((void (*)(void (*)(void)))page)(WORK);
    sink++;
}

// Forks ARGUMENT children in turn, which do not exec. With a second argument it first waits for a line.
KEEP void in_children(void) {
    if (arguments[1]) getchar();
    for (int left = atoi(arguments[0]); left; left--) {
        if (!fork()) {
            WORK();
            _exit(0);
        }
        wait(NULL);
    }
}

KEEP void then_exec(void) {
    WORK();
    execv(arguments[0], arguments);
}

#ifndef STATIC
// Loads a library, says so, waits for a line, and then runs its `plain`.
KEEP void in_library(void) {
    void (*run)(double) = dlsym(dlopen(arguments[0], RTLD_NOW), "run_for");
    puts("loaded");
    fflush(stdout);
    getchar();
    run(seconds);
    sink++;
}
#endif
KEEP void run_for(double limit) { seconds = limit; plain(); sink++; }

#define MODE(name) {#name, name}
static const struct { const char *name; void (*run)(void); } modes[] = {
    MODE(plain), MODE(in_syscall), MODE(in_vdso), MODE(in_prologues), MODE(in_plt), MODE(in_signal),
    MODE(on_signal_stack), MODE(realigned), MODE(over_hole), MODE(in_fiber),
    MODE(in_thread), MODE(without_main_thread), MODE(through_jit), MODE(in_children), MODE(then_exec),
#ifdef __x86_64__
    MODE(without_table), MODE(past_forged_return),
#endif
#ifndef STATIC
    MODE(in_library), MODE(stuck_in_plt),
#endif
};

int main(int count, char **words) {
    for (size_t i = 0; count > 2 && i < sizeof modes / sizeof *modes; i++) {
        if (strcmp(words[1], modes[i].name)) continue;
        seconds = atof(words[2]);
        arguments = words + 3;
        modes[i].run();
        return 0;
    }
    return 2;
}

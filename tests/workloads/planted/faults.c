// A light, steady load. Each line on standard input names a fault, which then runs for 3 seconds.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))

enum { THREADS = 8, BYTES = 8 << 20 };

static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
static char report[BYTES];
static volatile unsigned long sink;
static const char *program;
static void (*fault)(void);

KEPT static void *serve(void *unused) {
    for (;; usleep(5000))
        for (int i = 0; i < 300000; i++) sink += i;
    return unused;
}

KEPT static void render_report(void) { sink += memchr(report, 1, BYTES) != NULL; }

KEPT static void load_image(void) {
    char *pixels = mmap(NULL, BYTES, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(pixels, BYTES, MADV_NOHUGEPAGE);
    for (int i = 0; i < BYTES; i += 4096) pixels[i] = 1;
    munmap(pixels, BYTES);
}

KEPT static void run_hook(void) {
    if (fork() == 0) _exit(execl(program, program, "hook", NULL));
    wait(NULL);
    sink++;
}

KEPT static void update_stock(void) {
    pthread_mutex_lock(&gate);
    usleep(2000);
    sink += pthread_mutex_unlock(&gate);
}

KEPT static void share_one_cpu(void) {
    static cpu_set_t one;
    static int cpu = -1;
    if (cpu < 0) cpu = sched_getcpu();
    CPU_SET(cpu, &one);
    sched_setaffinity(0, sizeof one, &one);
    for (int i = 0; i < 3000000; i++) sink += i;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

KEPT static void *handle_requests(void *unused) {
    for (double end = now() + 3; now() < end;) fault();
    return unused;
}

int main(int count, char **arguments) {
    static const struct {
        const char *name;
        void (*run)(void);
        int threads;
    } faults[] = {
        {"render_report\n", render_report, 1},     {"load_image\n", load_image, 1},
        {"run_hook\n", run_hook, 1},               {"update_stock\n", update_stock, THREADS},
        {"share_one_cpu\n", share_one_cpu, THREADS},
    };
    if (count > 1) return 0;
    program = arguments[0];
    pthread_t threads[THREADS];
    pthread_create(&threads[0], NULL, serve, NULL);
    char line[64];
    for (puts("ready"), fflush(stdout); fgets(line, sizeof line, stdin); puts("done"), fflush(stdout)) {
        for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) {
            if (strcmp(line, faults[i].name) != 0) continue;
            fault = faults[i].run;
            for (int t = 0; t < faults[i].threads; t++) pthread_create(&threads[t], NULL, handle_requests, NULL);
            for (int t = 0; t < faults[i].threads; t++) pthread_join(threads[t], NULL);
        }
    }
}

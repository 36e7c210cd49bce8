// Programs that wait in known places. Each prints "ready", and runs for SECONDS.
//
//   waits MODE SECONDS [THREADS]
//   waits apart SECONDS MICROSECONDS
//
// ping_pong  two threads that answer each other over pipes; prints the round trips
// apart      the same on two CPUs, with MICROSECONDS of work before each answer; then prints how many
//            milliseconds that took, and each thread's id and milliseconds on or in line for a CPU
// convoy     threads that queue for one lock
// mixed      very many short waits and a few longer ones, in one thread and at one stack depth, while
//            another thread waits once for the whole time; prints the seconds off the CPU in each
// naps       a thread that sleeps for 20 microseconds at a time
// deadlock   two threads that each hold the lock that the other wants
// idle       threads that sleep for good
// dozing     threads that wake ten times a second
// states     a thread that sleeps, one that waits uninterruptibly, and two that share one CPU
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))
// The statement after the call keeps it from becoming a tail call.
#define CALL(call) do { (void)!(call); sink++; } while (0)

static _Thread_local volatile unsigned long sink;
static double end, burst;
static int there[2], back[2];
static pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static pthread_barrier_t both_hold_one;

static double seconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static double now(void) { return seconds(CLOCK_MONOTONIC); }

KEEP void work(double length) {
    for (double until = now() + length; now() < until;) sink++;
}

static void start(void *(*function)(void *), long argument) {
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 64 << 10);
    if (pthread_create(&(pthread_t){0}, &small, function, (void *)argument)) abort();
}

KEEP void one_long_wait(void) {
    while (now() < end) CALL(usleep((end - now() < 1000 ? end - now() : 1000) * 1e6));
}

KEEP void *pong(void *unused) {
    for (char byte; read(there[0], &byte, 1) == 1;) {
        if (burst) work(burst);
        CALL(write(back[1], &byte, 1));
    }
    return unused;
}

KEEP void ping(void) {
    long trips = 0;
    for (char byte = 0; trips % 64 || now() < end; trips++) {
        if (burst) work(burst);
        CALL(write(there[1], &byte, 1));
        CALL(read(back[0], &byte, 1));
    }
    printf("%ld\n", trips);
}

KEEP void *queue_up(void *seed) {
    for (unsigned state = (long)seed;; work(5e-6)) {
        CALL(pthread_mutex_lock(&locks[0]));
        work(rand_r(&state) % 200 * 1e-6);
        CALL(pthread_mutex_unlock(&locks[0]));
    }
}

KEEP void short_wait(void) { CALL(usleep(20)); }
KEEP void medium_wait(void) { CALL(usleep(30000)); }

KEEP void *wait_once(void *unused) {
    one_long_wait();
    return unused;
}

static double time_off_cpu(void) { return seconds(CLOCK_MONOTONIC) - seconds(CLOCK_THREAD_CPUTIME_ID); }

KEEP void mixed(void) {
    double in_short = 0, in_medium = 0;
    prctl(PR_SET_TIMERSLACK, 1);
    while (now() < end) {
        double began = time_off_cpu();
        for (int left = 1000 + rand() % 2000; left; left--) short_wait();
        double middle = time_off_cpu();
        medium_wait();
        in_short += middle - began;
        in_medium += time_off_cpu() - middle;
    }
    printf("%.3f %.3f\n", in_short, in_medium);
}

KEEP void naps(void) {
    while (now() < end) short_wait();
}

KEEP void *take_both(void *first) {
    pthread_mutex_lock(&locks[(long)first]);
    pthread_barrier_wait(&both_hold_one);
    CALL(pthread_mutex_lock(&locks[1 - (long)first]));
    return NULL;
}

KEEP void *idle(void *unused) {
    CALL(pause());
    return unused;
}

KEEP void *doze(void *unused) {
    while (now() < end) CALL(usleep(100000));
    return unused;
}

// A parent of vfork can be killed, but not interrupted.
KEEP void *await_child(void *unused) {
    if (vfork() == 0) {
        prctl(PR_SET_PDEATHSIG, 9);
        one_long_wait();
        _exit(0);
    }
    sink++;
    return unused;
}

static void pin(int cpu) {
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(cpu, &only);
    sched_setaffinity(0, sizeof only, &only);
}

KEEP void *compete(void *cpu) {
    pin((long)cpu);
    work(end - now());
    return NULL;
}

static _Atomic pid_t pong_id;

KEEP void *pong_on(void *cpu) {
    pong_id = gettid();
    pin((long)cpu);
    return pong(NULL);
}

static void print_runnable_time(pid_t thread) {
    char path[64];
    double running, queued;
    snprintf(path, sizeof path, "/proc/self/task/%d/schedstat", thread);
    FILE *file = fopen(path, "r");
    if (!file || fscanf(file, "%lf %lf", &running, &queued) != 2) abort();
    printf("%d %.0f\n", thread, (running + queued) / 1e6);
}

KEEP void apart(int cpu, int micros) {
    double began = now();
    burst = micros / 1e6;
    start(pong_on, (cpu + 1) % sysconf(_SC_NPROCESSORS_ONLN));
    pin(cpu);
    ping();
    printf("%.0f\n", (now() - began) * 1e3);
    print_runnable_time(gettid());
    print_runnable_time(pong_id);
}

int main(int argc, char **argv) {
    if (argc < 3 || pipe(there) || pipe(back)) return 2;
    const char *mode = argv[1];
    int threads = argc > 3 ? atoi(argv[3]) : 2, cpu = sched_getcpu();
    end = now() + atof(argv[2]);
    pthread_barrier_init(&both_hold_one, NULL, 2);
    for (int index = 0; index < threads; index++) {
        if (!strcmp(mode, "convoy")) start(queue_up, index);
        if (!strcmp(mode, "deadlock")) start(take_both, index);
        if (!strcmp(mode, "idle")) start(idle, 0);
        if (!strcmp(mode, "dozing")) start(doze, 0);
        if (!strcmp(mode, "states")) start(compete, cpu);
    }
    if (!strcmp(mode, "states")) start(await_child, 0);
    if (!strcmp(mode, "ping_pong")) start(pong, 0);
    if (!strcmp(mode, "mixed")) start(wait_once, 0);
    puts("ready");
    fflush(stdout);
    if (!strcmp(mode, "ping_pong")) ping();
    if (!strcmp(mode, "apart")) apart(cpu, threads);
    if (!strcmp(mode, "mixed")) mixed();
    if (!strcmp(mode, "naps")) naps();
    one_long_wait();
    sink++;
}

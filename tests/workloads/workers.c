// Makes executable mappings of its own file, prints a line, waits for one, and then forks workers.
// Each spins for SECONDS of CPU time, below DEPTH KiB of stack. It then prints their CPU time in all.
//
//   ./workers WORKERS MAPPINGS DEPTH SECONDS
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))

static volatile long sink;

KEEP void work(double seconds) {
    while (clock() < seconds * CLOCKS_PER_SEC)
        for (int i = 0; i < 100000; i++) sink++;
}

KEEP void descend(int depth, double seconds) {
    volatile char frame[1000];
    frame[0] = depth;
    if (depth) descend(depth - 1, seconds);
    else work(seconds);
    sink += frame[0];
}

int main(int count, char **words) {
    if (count < 5) return 2;
    int own = open("/proc/self/exe", O_RDONLY);
    for (int left = atoi(words[2]); left; left--)
        if (mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, own, 0) == MAP_FAILED) return 1;
    puts("ready");
    fflush(stdout);
    getchar();

    int gate[2];
    if (pipe(gate)) return 1;
    for (int left = atoi(words[1]); left; left--) {
        if (fork()) continue;
        // All start at once, when the parent closes the pipe.
        close(gate[1]);
        sink = read(gate[0], &own, 1);
        descend(atoi(words[3]), atof(words[4]));
        _exit(0);
    }
    close(gate[1]);
    while (wait(NULL) > 0) {}
    struct rusage usage;
    getrusage(RUSAGE_CHILDREN, &usage);
    printf("%f\n", usage.ru_utime.tv_sec + usage.ru_utime.tv_usec / 1e6);
}

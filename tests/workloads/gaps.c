// Reads the clock for SECONDS, and prints the share of that time in which it did not get to run:
// interrupts, and other threads.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static long nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

int main(int argc, char **argv) {
    long length = (argc > 1 ? atof(argv[1]) : 1) * 1e9, start = nanoseconds(), last = start, gaps = 0;
    while (last - start < length) {
        long now = nanoseconds();
        if (now - last > 1000) gaps += now - last;
        last = now;
    }
    printf("%f\n", (double)gaps / (last - start));
}

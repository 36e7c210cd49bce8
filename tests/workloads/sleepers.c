// Link this into a program, and it forks $SLEEPERS children that only sleep before its main() begins.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

__attribute__((constructor)) static void fork_sleepers(void) {
    for (int left = atoi(getenv("SLEEPERS")); left > 0; left--) {
        if (fork() == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            for (;;) pause();
        }
    }
    puts("ready");
    fflush(stdout);
}

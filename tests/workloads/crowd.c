// Starts COUNT processes that sleep until this one ends, and then prints a line.
//
//   ./crowd COUNT
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

__attribute__((noipa)) void rest(void) { for (;;) pause(); }

int main(int count, char **words) {
    for (int left = count > 1 ? atoi(words[1]) : 0; left; left--) {
        pid_t child = fork();
        if (child < 0) return 1;
        if (!child) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            rest();
        }
    }
    puts("ready");
    fflush(stdout);
    rest();
}

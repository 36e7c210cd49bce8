// A library to preload, which gets between SQLite and the disk. Its calls wait while a file named
// "stall" exists. With KILL_AT=N, the process is killed just before the Nth.
#define _GNU_SOURCE
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static void interfere(void) {
    static _Atomic int calls;
    if (getenv("KILL_AT") && ++calls == atoi(getenv("KILL_AT"))) raise(SIGKILL);
    while (!access("stall", F_OK)) usleep(10000);
}

ssize_t pwrite64(int file, const void *bytes, size_t len, off64_t offset) {
    interfere();
    return syscall(SYS_pwrite64, file, bytes, len, offset);
}

int ftruncate64(int file, off64_t len) { interfere(); return syscall(SYS_ftruncate, file, len); }
int fsync(int file) { interfere(); return syscall(SYS_fsync, file); }
int unlink(const char *path) { interfere(); return syscall(SYS_unlink, path); }

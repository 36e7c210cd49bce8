// Runs a command under a seccomp filter that refuses bpf and perf_event_open, as Docker's does.
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int count, char **words) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_bpf, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_perf_event_open, 1, 0),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    if (count > 1 && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) execvp(words[1], words + 1);
    return 127;
}

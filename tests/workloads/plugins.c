// Two plugins take turns at one address. call_a only ever calls work_a, and call_b work_b.
// Build liba.so with -shared -fPIC -DWORK=work_a, and libb.so likewise.
//
//   ./plugins SECONDS ROUNDS
#include <dlfcn.h>
#include <stdlib.h>
#include <time.h>

static volatile long sink;

#ifdef WORK
void WORK(long rounds) {
    for (long i = 0; i < rounds; i++) sink++;
}
#else
#define CALL(x) \
    __attribute__((noipa)) void call_##x(long rounds) { \
        void *plugin = dlopen("./lib" #x ".so", RTLD_NOW); \
        ((void (*)(long))dlsym(plugin, "work_" #x))(rounds); \
        dlclose(plugin); \
        sink++; \
    }
CALL(a)
CALL(b)

int main(int count, char **words) {
    if (count < 3) return 2;
    for (time_t end = time(0) + atoi(words[1]); time(0) < end;) {
        call_a(atol(words[2]));
        call_b(atol(words[2]));
    }
}
#endif

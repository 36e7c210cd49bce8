// Spends a second under names that formats find hard, in a thread named "a 1/2 b".
#include <pthread.h>

#include <ctime>
#include <thread>

static volatile unsigned long sink;

namespace café {
template <typename T>
struct Größe {
    __attribute__((noipa)) void operator()(T limit) {
        while (std::clock() < limit)
            for (int i = 0; i < 1000000; i++) sink = sink + 1;
    }
    __attribute__((noipa)) void operator[](T limit) { (*this)(limit); sink = 0; }
    __attribute__((noipa)) void operator<<(T limit) { (*this)[limit]; sink = 0; }
};
}  // namespace café

int main() {
    std::thread([] {
        pthread_setname_np(pthread_self(), "a 1/2 b");
        café::Größe<long>() << CLOCKS_PER_SEC;
    }).join();
}

// With no argument, spends its time on one line of two inlined functions. With one, uses the library.
#include <algorithm>
#include <ctime>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

volatile long sink;

namespace shop {
__attribute__((always_inline)) inline void inner(int count) {
    for (int i = 0; i < count; i++) sink = sink + i;  // The hot line.
}
__attribute__((always_inline)) inline void middle(int count) { inner(count); }
__attribute__((noipa)) void outer(int count) { middle(count); }
}

__attribute__((noipa)) void count_words() {
    std::vector<std::string> words;
    for (int i = 0; i < 50000; i++) words.push_back(std::to_string(rand() % 100000));
    std::sort(words.begin(), words.end());
    std::map<std::string, int> sorted;
    std::unordered_map<std::string, int> hashed;
    for (auto &word : words) sink = sorted[word]++ + hashed[word]++;
}

int main(int count, char **) {
    while (clock() < CLOCKS_PER_SEC / 2) count > 1 ? count_words() : shop::outer(1000000);
}

// For LD_PRELOAD on arm64: puts a tag in the top byte of each pointer to the heap, as hardened
// allocators do.
#include <stddef.h>
#include <stdint.h>
#include <sys/prctl.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void __libc_free(void *);

static void *tagged(void *block) { return block ? (void *)((uintptr_t)block | 0xb4UL << 56) : NULL; }
static void *plain(void *block) { return (void *)((uintptr_t)block << 8 >> 8); }

void *malloc(size_t size) { return tagged(__libc_malloc(size)); }
void *calloc(size_t count, size_t size) { return tagged(__libc_calloc(count, size)); }
void *realloc(void *block, size_t size) { return tagged(__libc_realloc(plain(block), size)); }
void free(void *block) { __libc_free(plain(block)); }

__attribute__((constructor)) static void allow_tags_in_system_calls(void) {
    prctl(PR_SET_TAGGED_ADDR_CTRL, PR_TAGGED_ADDR_ENABLE, 0, 0, 0);
}

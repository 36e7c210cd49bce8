// A native add-on, whose export calls the function that it is given and then spins.
#include <stddef.h>

// Node-API's types are all opaque pointers, so its header is not needed.
int napi_get_cb_info(void *env, void *info, size_t *count, void **arguments, void **self, void **data);
int napi_call_function(void *env, void *self, void *function, size_t count, void **arguments, void **result);
int napi_create_function(void *env, const char *name, size_t length, void *(*body)(void *, void *), void *data, void **result);

static volatile long sink;

__attribute__((noinline)) void addon_spin(void) {
    // This uses the frame pointer's register for something else, as optimised code may.
    for (int i = 0; i < 3000000; i++) {
        __asm__ volatile("xor %%ebp, %%ebp" ::: "rbp");
        sink += i;
    }
}

void *addon_call(void *env, void *info) {
    size_t count = 1;
    void *function, *self, *result = NULL;
    napi_get_cb_info(env, info, &count, &function, &self, NULL);
    napi_call_function(env, self, function, 0, NULL, &result);
    addon_spin();
    return result;
}

void *napi_register_module_v1(void *env, void *exports) {
    napi_create_function(env, NULL, 0, addon_call, NULL, &exports);
    return exports;
}

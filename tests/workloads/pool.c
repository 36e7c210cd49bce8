// Threads that all sleep in a futex, for three reasons: 4 wait for a lock, 2 for a connection, and 8
// for work. It prints "ready", and ends when its input does.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>

static pthread_mutex_t stock = PTHREAD_MUTEX_INITIALIZER, queue = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_connection = PTHREAD_COND_INITIALIZER, has_work = PTHREAD_COND_INITIALIZER;

static void *update_stock(void *unused) {
    pthread_mutex_lock(&stock);
    return unused;
}

static void *borrow_connection(void *unused) {
    pthread_mutex_lock(&queue);
    pthread_cond_wait(&has_connection, &queue);
    return unused;
}

static void *worker(void *unused) {
    pthread_mutex_lock(&queue);
    pthread_cond_wait(&has_work, &queue);
    return unused;
}

static void start(int count, const char *name, void *(*body)(void *)) {
    while (count--) {
        pthread_t thread;
        pthread_create(&thread, NULL, body, NULL);
        pthread_setname_np(thread, name);
    }
}

int main(void) {
    pthread_mutex_lock(&stock);
    start(4, "orders", update_stock);
    start(2, "billing", borrow_connection);
    start(8, "spare", worker);
    puts("ready");
    fflush(stdout);
    getchar();
    return 0;
}

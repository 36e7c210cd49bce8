// A service with a steady load, and an incident for each line of input.
//
//   ./shop PAUSE_MS INCIDENT_SECONDS        prints a line when it is ready, and after each incident
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static volatile unsigned long sink;
static int zero;

// A function that calls others, and then works for a while itself.
#define STEP(name, own, calls)                                             \
    __attribute__((noipa)) void name(void) {                               \
        calls;                                                             \
        for (int i = 0; i < (own) * 10000; i++) sink = sink * sink + 12345; \
    }

static char page[1 << 17];
STEP(read_socket, 1, for (int i = 0; i < 30; i++) sink += read(zero, page, sizeof page))
STEP(parse_headers, 4, )
STEP(parse_json, 6, )
STEP(parse_request, 1, read_socket(); parse_headers(); parse_json())
STEP(hash_key, 3, )
STEP(cache_lookup, 2, hash_key())
STEP(verify_session, 3, cache_lookup())
STEP(decode_row, 5, )
STEP(run_query, 2, read_socket(); decode_row())
STEP(load_cart, 1, cache_lookup(); run_query())
STEP(escape_html, 4, )
STEP(render_page, 3, escape_html())
STEP(compress_reply, 5, )
STEP(handle_request, 1, parse_request(); verify_session(); load_cart(); render_page(); compress_reply())

STEP(match_rule, 50, )
STEP(apply_discounts, 4, match_rule(); cache_lookup())
STEP(convert_currency, 7, )
STEP(price_item, 2, apply_discounts(); convert_currency())
STEP(reprice_catalog, 1, run_query(); price_item())

static void *serve(void *pause_ms) {
    pthread_setname_np(pthread_self(), "worker");
    for (;;) {
        handle_request();
        usleep(rand() % (2000 * atoi(pause_ms)));
    }
    return NULL;
}

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

int main(int count, char **words) {
    pthread_t worker;
    zero = open("/dev/zero", O_RDONLY);
    if (count != 3 || pthread_create(&worker, NULL, serve, words[1])) return 2;
    while (puts("ready"), fflush(stdout), getchar() != EOF) {
        for (double end = cpu_seconds() + atof(words[2]); cpu_seconds() < end;) reprice_catalog();
    }
}

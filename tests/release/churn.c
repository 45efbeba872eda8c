/* Many threads make every kind of call while the filter, the backends and the ring change under
 * them. A backend of its own checks that each begin gets one end, in stack order.
 *
 * usage: churn CHANGES */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <tracekit_backend.h>
#include <unistd.h>

enum { THREADS = 6 };

static atomic_bool is_stopping;
static atomic_long begins, ends, out_of_order, steps;
static _Atomic(tk_span_t) loose_span;
static _Atomic tk_async_t loose_async;
static __thread uint64_t depth;

static void on_begin(void *context, const tk_event *range, uint64_t *cookie) {
    begins++;
    if (range->scope == TK_SCOPE_THREAD) *cookie = ++depth;
}

static void on_end(void *context, const tk_event *range, const tk_ending *ending, uint64_t cookie) {
    ends++;
    if (range->scope == TK_SCOPE_THREAD && cookie != depth--) out_of_order++;
}

static const tk_backend checker = {.size = sizeof(tk_backend),
                                   .version = TK_VERSION,
                                   .name = "checker",
                                   .flags = TK_BACKEND_STACK_PER_THREAD,
                                   .begin = on_begin,
                                   .end = on_end};

static void take_step(unsigned *seed) {
    char name[16];
    snprintf(name, sizeof name, "n%d", rand_r(seed) % 20);
    tk_channel_t channel = rand_r(seed) % 3;
    tk_attrs attrs = TK_ATTRS_INIT;
    attrs.payload = tk_text(name);
    attrs.id = rand_r(seed) % 3;
    attrs.level = rand_r(seed) % 4 ? TK_LEVEL_INFO : TK_LEVEL_DEBUG;
    switch (rand_r(seed) % 12) {
    case 0:
        return tk_begin(channel, name);
    case 1:
        attrs.category_name = name;
        return tk_begin_with(channel, name, &attrs);
    case 2:
        return tk_end(channel, name);
    case 3:
        return tk_end_with(channel, NULL, &attrs);
    case 4:
        return tk_mark_with(tk_channel(name), name, &attrs);
    case 5:
        return tk_span_end(atomic_exchange(&loose_span, tk_span_begin(channel, name, NULL)), NULL,
                           attrs.id ? NULL : "error");
    case 6:
        return tk_async_finish(atomic_exchange(&loose_async, tk_async_begin(channel, name, &attrs)),
                               NULL);
    case 7:
        return (void)tk_async_begin(channel, name, &attrs);
    case 8:
    case 9:
        return tk_async_end(channel, name, &attrs);
    case 10:
        return tk_sample(tk_counter(channel, name, NULL), tk_f64(1.5));
    default:
        if (rand_r(seed) % 100 == 0) tk_name_thread(name);
    }
}

static void *work_briefly(void *seed) {
    for (int i = 0; i < 2000 && !is_stopping; i++, steps++)
        take_step(seed);
    return NULL;
}

static void *keep_starting_threads(void *first_seed) {
    for (unsigned seed = (uintptr_t)first_seed; !is_stopping;) {
        pthread_t thread;
        pthread_create(&thread, NULL, work_briefly, &seed);
        pthread_join(thread, NULL);
    }
    return NULL;
}

static void configure(const char *name, const char *value) {
    tk_error error;
    if (tk_configure(&(tk_setting){name, value}, 1, &error) == 0) return;
    fprintf(stderr, "%s\n", error.message);
    exit(1);
}

static void change_something(unsigned *seed) {
    static tk_report report = {sizeof report, TK_VERSION};
    int either = rand_r(seed) % 2;
    switch (rand_r(seed) % 12) {
    case 0:
        return tk_disable(rand_r(seed) % 3);
    case 1:
        return tk_enable_all(either ? TK_LEVEL_INFO : TK_LEVEL_DEBUG);
    case 2:
        return configure("backends", either ? "file" : "none");
    case 3:
        return configure("backends", "file,nvtx");
    case 4:
        return configure("file", either ? "trace.bin" : "other.bin");
    case 5:
        tk_shutdown();
        return configure("level", "info");
    case 6:
        return tk_reset();
    case 7:
        return tk_flush();
    case 8:
        return tk_status(&report);
    case 9:
        return (void)tk_snapshot("snapshot.bin", either, NULL);
    case 10:
        return (void)tk_budget(0, "n1", either * 1e-6, NULL);
    default:
        return configure("probes", either ? "memory,io" : "none");
    }
}

int main(int count, char **arguments) {
    configure("flush_interval", "1ms");
    if (count != 2 || tk_add_backend(&checker, NULL) != 0) return 2;
    pthread_t threads[THREADS];
    for (uintptr_t i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, keep_starting_threads, (void *)i);
    unsigned seed = 1;
    for (int changes = atoi(arguments[1]); changes > 0; changes--) {
        for (long target = steps + 200; steps < target;)
            usleep(100);
        change_something(&seed);
    }
    is_stopping = 1;
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    tk_span_end(loose_span, NULL, NULL);
    tk_shutdown();
    printf("[%ld, %ld, %ld]\n", (long)begins, (long)ends, (long)out_of_order);
    return 0;
}

/* A plug-in that prints each call that it gets. Tests change its table with -DOVERRIDE=... */
#include <stdio.h>
#include <stdlib.h>
#include <tracekit_backend.h>
#include <unistd.h>

#define SAY(...) dprintf(STDOUT_FILENO, __VA_ARGS__)
#ifndef OVERRIDE
#define OVERRIDE
#endif
#pragma GCC diagnostic ignored "-Woverride-init"

static int is_wanted(void *context) {
    (void)context;
    return !getenv("JOURNAL_IS_IDLE");
}

static int start(void *context, tk_error *error) {
    const char *refusal = getenv("JOURNAL_REFUSES");
    if (refusal) return snprintf(error->message, sizeof error->message, "%s", refusal), -1;
    tk_mark(TK_CHANNEL_DEFAULT, "a tracing call made by start is ignored");
    SAY("start %s\n", (const char *)context);
    return 0;
}

static void stop(void *context) {
    SAY("stop %s\n", (const char *)context);
}

static void flush(void *context) {
    SAY("flush %s\n", (const char *)context);
}

static void begin(void *context, const tk_event *range, uint64_t *cookie) {
    (void)context;
    static uint64_t last;
    *cookie = ++last;
    SAY("begin %.*s %d\n", (int)range->name_size, range->name, (int)*cookie);
}

static void end(void *context, const tk_event *range, const tk_ending *ending, uint64_t cookie) {
    (void)context;
    SAY("end %.*s %d%s%s%s%s\n", (int)range->name_size, range->name, (int)cookie,
        ending->flags & TK_EVENT_SPLIT ? " split" : "",
        ending->flags & TK_EVENT_UNFINISHED ? " unfinished" : "", ending->error ? " " : "",
        ending->error ? ending->error : "");
}

static void mark(void *context, const tk_event *event) {
    (void)context;
    const tk_payload *payload = event->flags & TK_EVENT_PAYLOAD ? event->payload : NULL;
    SAY("mark %.*s", (int)event->name_size, event->name);
    if (payload && payload->text_at)
        SAY(" %.*s", payload->size - payload->text_at, payload->packed + payload->text_at);
    SAY("\n");
}

static void sample(void *context, const tk_counter_sample *sample) {
    (void)context;
    SAY("sample %s %d of %g\n", sample->counter->name, (int)sample->value.as.i64, sample->total);
}

static void name_thread(void *context, uint32_t thread_id, const char *name) {
    (void)context, (void)thread_id;
    SAY("thread %s\n", name);
}

const tk_backend tk_plugin = {.size = sizeof(tk_backend),
                              .version = TK_VERSION,
                              .name = "journal",
                              .context = "journal",
                              .is_wanted = is_wanted,
                              .start = start,
                              .stop = stop,
                              .flush = flush,
                              .begin = begin,
                              .end = end,
                              .mark = mark,
                              .sample = sample,
                              .name_thread = name_thread,
                              OVERRIDE};

/* A plug-in backend: it logs each range that took longer than SLOW_LOG_MS.
 *
 *     cc -shared -fPIC slow_log.c $(tracekit flags) -o slow_log.so
 *     SLOW_LOG_MS=1.5 TRACEKIT_BACKENDS=file,./slow_log.so ./camera */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <tracekit_backend.h>
#include <unistd.h>

static _Atomic double limit_ms;

static int start(void *context, tk_error *error) {
    (void)context;
    const char *given = getenv("SLOW_LOG_MS");
    char *rest = NULL;
    limit_ms = given ? strtod(given, &rest) : 0;
    if (rest != given && *rest == '\0') return 0;
    snprintf(error->message, sizeof error->message, "set SLOW_LOG_MS to a number of milliseconds");
    return -1;
}

/* Many threads run this at once. It shares nothing that changes, so it needs no lock. */
static void end(void *context, const tk_event *range, const tk_ending *ending, uint64_t cookie) {
    (void)context, (void)cookie;
    double ms = (double)(ending->time - range->time) / 1e6;
    if (ms <= limit_ms || ending->flags & (TK_EVENT_UNFINISHED | TK_EVENT_AMBIGUOUS)) return;

    char name[TK_NAME_BYTES + 1];
    tk_clean_text(name, sizeof name, range->name, range->name_size);
    for (char *at = name; *at; at++)
        if ((unsigned char)*at < ' ') *at = '?'; /* a name must not start a line of its own */

    int saved_errno = errno;
    const char *channel = tk_channel_name(range->channel);
    if (dprintf(STDERR_FILENO, "slow: %s.%s %.1f ms\n", channel, name, ms) < 0) tk_backend_lost(1);
    errno = saved_errno;
}

const tk_backend tk_plugin = {
    .size = sizeof(tk_backend),
    .version = TK_VERSION,
    .name = "slow_log",
    .start = start,
    .end = end,
};

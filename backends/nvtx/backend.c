/* The NVTX backend's table, and when it is on. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "nvtx.h"

/* Under `tracekit run` the tool is tracekit itself, which would record each event again. */
static int is_own_capture(const char *tool) {
    char real[PATH_MAX];
    return strcmp(basename(realpath(tool, real) ? real : tool), "libtracekit_capture.so") == 0;
}

/* This asks the environment and not NVTX, which looks for a tool once and never again. */
static int has_profiler(void *context) {
    (void)context;
    static int was_found; /* a tool stays, even if the program hides it from its children */
    const char *tool = secure_getenv("NVTX_INJECTION64_PATH");
    /* "./." is NVTX's own way of saying "no tool". */
    was_found |= tool && tool[0] && strcmp(tool, "./.") != 0 && !is_own_capture(tool);
    return was_found;
}

#ifdef TRACEKIT_WITHOUT_NVTX
static int refuse(void *context, tk_error *error) {
    (void)context;
    (void)snprintf(error->message, sizeof error->message,
                   "tracekit was built without the NVTX headers; build it with -DNVTX_INCLUDE_DIR");
    return -1;
}
#endif

const tk_backend nvtx_backend = {
    .size = sizeof(tk_backend),
    .version = TK_VERSION,
    .name = "nvtx",
    .flags = TK_BACKEND_STACK_PER_CHANNEL,
    .is_wanted = has_profiler,
#ifdef TRACEKIT_WITHOUT_NVTX
    .start = refuse,
#else
    .start = nvtx_start,
    .begin = nvtx_begin,
    .end = nvtx_end,
    .mark = nvtx_mark,
    .sample = nvtx_sample,
    .name_thread = nvtx_name_thread,
#endif
};

/* The process's descriptor for trace_marker. */
#ifndef TRACEKIT_FTRACE_MARKER_H
#define TRACEKIT_FTRACE_MARKER_H

#include <stdatomic.h>
#include <stdbool.h>

#include "tracekit_backend.h"

/* Changes whenever lines start to go to another buffer or to come from another process. */
extern atomic_uint marker_epoch;

/* Opens `path`, or with NULL the mounted tracefs. Lines go there from then on. */
int marker_open(const char *path, tk_error *error);
/* One write. It leaves errno as it was. */
bool marker_write(const char *line, size_t size);

#endif

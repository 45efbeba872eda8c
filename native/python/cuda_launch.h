/* What tracekit.cuda's begin and span share. */
#ifndef TRACEKIT_CUDA_LAUNCH_H
#define TRACEKIT_CUDA_LAUNCH_H

#include "module.h"

#include "../cuda/ranges.h"

#define CUDA_PARAMETERS P_CHANNEL, P_NAME, P_STREAM, P_LEVEL, P_PAYLOAD, P_FLOW
#define CUDA_SIGNATURE "channel, name, stream=None, level=30, payload=None, *, flow=None"

struct stream_argument {
    PyObject *object; /* borrowed; NULL stands for the current stream */
    struct gpu_stream stream;
};

/* Raises the same errors whether tracing is on or off, and with or without a GPU. */
bool stream_read(struct stream_argument *out, const char *function, PyObject *object);

struct launch {
    struct range *range;
    struct gpu_range *gpu; /* NULL if filtered or skipped */
    PyObject *stream;      /* a new reference or NULL, to keep until the range closes */
};

/* With no `range`, the call is to return python_nothing(). */
struct launch launch_begin(enum opener opener, const struct arguments *arguments,
                           struct stream_argument stream);

int streams_add(void);
int cuda_span_add(PyObject *module);

#endif

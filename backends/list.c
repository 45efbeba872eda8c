/* The built-in backends. The ring comes first; see RING_BACKEND. */
#include "../native/core/core.h"

extern const tk_backend nvtx_backend, ftrace_backend;

const tk_backend *const built_in_backends[] = {&ring_backend, &nvtx_backend, &ftrace_backend, NULL};

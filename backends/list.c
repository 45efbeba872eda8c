/* The built-in backends. The ring comes first; see RING_BACKEND. */
#include "../native/core/core.h"

const tk_backend *const built_in_backends[] = {&ring_backend, NULL};

/* Changing the environment while the service's other threads may be reading it. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "settings.h"

/* Never freed: a getenv() on another thread may still be walking any of them. */
static struct copy {
    struct copy *earlier;
    char *entries[];
} *newest_copy;

/* setenv() would free the old list to make room. */
static void append(const char *variable, const char *value) {
    size_t count = 0, size = strlen(variable) + strlen(value) + 2;
    while (environ && environ[count])
        count++;
    struct copy *copy = calloc(1, sizeof *copy + (count + 2) * sizeof(char *) + size);
    if (!copy) return;
    for (size_t i = 0; i < count; i++)
        copy->entries[i] = environ[i];
    copy->entries[count] = (char *)&copy->entries[count + 2];
    (void)snprintf(copy->entries[count], size, "%s=%s", variable, value);
    copy->earlier = newest_copy;
    newest_copy = copy;
    STORE_RELEASE(environ, copy->entries);
}

void environment_set(const char *variable, const char *value) {
    const char *current = getenv(variable);
    if (value && !current)
        append(variable, value);
    else if (value && strcmp(current, value) != 0)
        setenv(variable, value, 1);
    else if (!value && current)
        unsetenv(variable);
}

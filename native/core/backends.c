/* The list of backends: the built-in ones, plug-ins and those that the program adds. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "settings.h"

tk_backend backend_table[MAX_BACKENDS];
static uint32_t backend_count;
static uint32_t with_flag[TK_BACKEND_GPU_RANGES * 2]; /* by any combination of flags */

/* Under the lifecycle lock. */
static char names[MAX_BACKENDS][SHORT_NAME_BYTES];
static const tk_backend *origins[MAX_BACKENDS];
static uint32_t built_in_count;
static uint32_t added;   /* by the program, so always wanted */
static uint32_t running; /* as of the last commit */
static uint32_t started; /* since then */
static uint32_t restarted;
static uint32_t wanted;
static uint32_t has_failed; /* and was reported; not tried again unless asked for */
static bool plugins_were_reported;

uint32_t backends_with(uint32_t flags) {
    return LOAD(with_flag[flags]);
}

uint32_t backends_running(void) {
    return running;
}

uint32_t tk_core_backend_named(const char *name) {
    for (uint32_t index = 0; index < LOAD_ACQUIRE(backend_count); index++)
        if (strcmp(backend_table[index].name, name) == 0) return 1U << index;
    return 0;
}

NOINLINE void backends_begin(struct range *range, uint32_t backends) {
    FOR_EACH_BACKEND (index, backends)
        if (backend_table[index].begin)
            backend_table[index].begin(backend_table[index].context, &range->event,
                                       &range->cookies[index]);
}

void backends_end(struct range *range, uint32_t backends, const tk_ending *ending) {
    FOR_EACH_BACKEND (index, backends)
        if (backend_table[index].end)
            backend_table[index].end(backend_table[index].context, &range->event, ending,
                                     range->cookies[index]);
}

/* Returns the backend's place in the list, or -1. */
static int enlist(const tk_backend *backend, const char *source, tk_error *error) {
    if (!backend || backend->version != TK_VERSION || backend->size < sizeof *backend)
        return fail(
            error, "%s is for backend version %u, not %d; build it against this tracekit_backend.h",
            source, backend ? backend->version : 0, TK_VERSION);
    if (!backend->name) return fail(error, "%s has no name; set `name` in its table", source);
    for (uint32_t index = 0; index < backend_count; index++)
        if (origins[index] == backend && backend_table[index].context == backend->context &&
            strncmp(names[index], backend->name, sizeof names[index] - 1) == 0)
            return (int)index;
    if (backend_count == MAX_BACKENDS)
        return fail(error, "no room for %s: a process has %d backends at most", source,
                    MAX_BACKENDS);
    uint32_t index = backend_count;
    tk_clean_text(names[index], sizeof names[index], backend->name, strlen(backend->name));
    for (char *separator; (separator = strpbrk(names[index], ",\n"));)
        *separator = '_';
    origins[index] = backend;
    backend_table[index] = *backend;
    backend_table[index].name = names[index];
    for (uint32_t flags = 0; flags < COUNT_OF(with_flag); flags++)
        if (backend->flags & flags) STORE(with_flag[flags], with_flag[flags] | 1U << index);
    STORE_RELEASE(backend_count, index + 1);
    return (int)index;
}

void backends_prepare(void) {
    while (built_in_backends[built_in_count])
        enlist(built_in_backends[built_in_count++], "", NULL);
}

static int load_plugin(struct text item, tk_error *error) {
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%.*s", (int)item.size, item.bytes);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library)
        return fail(error, "cannot load a plug-in: %s; check its path in TRACEKIT_BACKENDS",
                    dlerror());
    const tk_backend *backend = dlsym(library, "tk_plugin");
    if (!backend)
        return fail(error, "%s is not a plug-in: it must export a tk_backend named tk_plugin",
                    path);
    return enlist(backend, path, error);
}

static uint32_t built_in_wanted(const struct settings *settings) {
    uint32_t found = 0;
    for (uint32_t index = 1; index < built_in_count; index++) {
        const tk_backend *backend = &backend_table[index];
        if (!settings->backends[0] && backend->is_wanted && backend->is_wanted(backend->context))
            found |= 1U << index;
        for (struct text list = text_of(settings->backends), item; list_next(&list, &item);)
            if (text_is(item, backend->name)) found |= 1U << index;
    }
    return found;
}

static int start_one(uint32_t index, tk_error *error) {
    const tk_backend *backend = &backend_table[index];
    tk_error cause = {"it gave no reason"};
    if (backend->start && backend->start(backend->context, &cause) != 0) {
        cause.message[sizeof cause.message - 1] = '\0';
        return fail(error, "the %s backend cannot start: %s", backend->name, cause.message);
    }
    *(running >> index & 1 ? &restarted : &started) |= 1U << index;
    return 0;
}

int backends_start(const struct settings *settings, const struct changes *changes,
                   tk_error *error) {
    bool list_is_named = changes->named >> SETTING_BACKENDS & 1;
    tk_error cause;
    wanted = built_in_wanted(settings) | added;
    for (struct text list = text_of(settings->backends), item; list_next(&list, &item);) {
        if (item.bytes[0] != '/') continue;
        int index = load_plugin(item, &cause);
        if (index >= 0) wanted |= 1U << index;
        if (index >= 0 || (plugins_were_reported && !list_is_named)) continue;
        if (list_is_named) return fail(error, "%s", cause.message);
        warn("%s", cause.message);
        problem_set("plug-in", cause.message);
    }
    plugins_were_reported = true;
    FOR_EACH_BACKEND (index, wanted) {
        bool is_given_anew = changes->named & settings_of(names[index]);
        bool is_asked_for = list_is_named || is_given_anew;
        if (running >> index & 1 ? !is_given_anew : has_failed >> index & 1 && !is_asked_for)
            continue;
        if (start_one(index, &cause) == 0) continue;
        if (is_asked_for) return fail(error, "%s", cause.message);
        warn("%s", cause.message);
        problem_set(names[index], cause.message);
        has_failed |= 1U << index;
    }
    return 0;
}

static void stop(uint32_t backends) {
    FOR_EACH_BACKEND (index, backends)
        if (backend_table[index].stop) backend_table[index].stop(backend_table[index].context);
}

void backends_commit(void) {
    stop(running & ~wanted);
    FOR_EACH_BACKEND (index, started & has_failed)
        problem_set(names[index], NULL);
    running = (running | started) & wanted;
    has_failed &= ~running;
    started = restarted = 0;
}

void backends_undo(void) {
    stop(started);
    FOR_EACH_BACKEND (index, restarted)
        start_one(index, NULL);
    started = restarted = 0;
}

void backends_stop_all(void) {
    wanted = 0;
    backends_commit();
}

void backends_after_fork(void) {
    running = 0;
}

int backends_add(const tk_backend *backend, bool starts, tk_error *error) {
    int index = enlist(backend, "the backend", error);
    if (index < 0) return -1;
    if (starts && !(running >> index & 1) && start_one((uint32_t)index, error) != 0) return -1;
    added |= 1U << index;
    wanted = running | started;
    backends_commit();
    return 0;
}

void backends_list_planned(const struct settings *settings, char *out, size_t capacity) {
    uint32_t planned = built_in_wanted(settings) | added;
    FOR_EACH_BACKEND (index, planned | (settings_want_file(settings) ? RING_BACKEND : 0))
        text_append(out, capacity, "%s%s", out[0] ? "," : "", names[index]);
}

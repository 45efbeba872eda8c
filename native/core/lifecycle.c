/* Starting and stopping, fork and exit, and handing the settings to threads. */
#include <errno.h>
#include <stdlib.h>

#include "state.h"

struct state state;

static uint64_t session;
static uint64_t forked_at;
static bool traces_gc;
static bool has_exit_handler;

uint64_t lifecycle_session(void) {
    return LOAD(session);
}

uint64_t lifecycle_forked_at(void) {
    return forked_at;
}

bool tk_core_traces_gc(void) {
    return LOAD(traces_gc);
}

void lifecycle_list_backends(char *out, size_t capacity) {
    uint32_t backends = backends_running();
    if (state.ring && state.ring->path[0] && !LOAD(state.ring->has_failed))
        backends |= RING_BACKEND;
    const char *separator = "";
    FOR_EACH_BACKEND (index, backends & state.backends) {
        text_append(out, capacity, "%s%s", separator, backend_table[index].name);
        separator = ",";
    }
}

static void describe_to_ring(void) {
    /* Longer than the ring takes, so that it can tell when the text is cut. */
    char text[2 * sizeof(struct file_description)] = "backends=", spare[4];
    lifecycle_list_backends(text, sizeof text);
    text_append(text, sizeof text,
                "\nlevel=%s\nfilter=", level_text(state.settings.filter.level, spare));
    filter_format(&state.settings.filter, false, text, sizeof text);
    text_append(text, sizeof text, "\nunmatched=");
    filter_list_unmatched(&state.settings.filter, text, sizeof text);
    const char *separator = "\nchannels=";
    for (tk_channel_t channel = TK_CHANNEL_DATA_LATENCY + 1; channel < TK_MAX_CHANNELS; channel++) {
        bool is_built_in = channel >= TK_CHANNEL_PROFILING && channel < BUILT_IN_CHANNEL_END;
        if (is_built_in || !tk_channel_name(channel)) continue;
        text_append(text, sizeof text, "%s%s", separator, tk_channel_name(channel));
        separator = ",";
    }
    ring_describe(state.ring, text);
}

void lifecycle_publish(void) {
    if (!state.has_settings) return;
    filter_copy(&state.adjusted_filter, &state.settings.filter);
    filter_adjust(&state.adjusted_filter, text_of(state.adjustment), NULL);
    for (tk_channel_t channel = 0; channel < TK_MAX_CHANNELS; channel++) {
        const char *name = tk_channel_name(channel);
        state.thresholds[channel] = name ? filter_threshold(&state.adjusted_filter, name) : 0;
    }
    /* A ring that is no longer wanted stays open for the ends that it is owed. */
    bool feeds_ring = state.ring && (state.subscribers > 0 ||
                                     (state.ring->path[0] && settings_want_file(&state.settings)));
    state.backends = state.phase == RECORDING ? backends_running() | feeds_ring : 0;
    uint32_t probes = state.backends ? state.settings.probes : 0;
    STORE(traces_gc, probes & PROBE_GC);
    housekeeper_configure(probes & ~PROBE_GC, state.settings.flush_interval,
                          state.backends & RING_BACKEND && budgets_smallest() != UINT64_MAX);
    if (state.ring) describe_to_ring();
    threads_make_stale();
}

void lifecycle_heed_ring(void) {
    struct ring *ring = state.ring;
    if (!ring) return;
    uint32_t control = LOAD_ACQUIRE(ring->me->control);
    /* No entry in use holds 0: the file was emptied, and grew again before anything faulted. */
    if (control == 0 && !LOAD(ring->is_detached)) ring_fail(ring);
    if (control != state.control_seen) {
        state.control_seen = control;
        if (!LOAD(ring->has_failed) && ring_read_adjustment(ring, state.adjustment))
            lifecycle_publish();
    }
    if (LOAD(ring->has_failed) && !state.ring_failure_is_known) {
        state.ring_failure_is_known = true;
        tk_error error;
        fail(&error, "%s was truncated or its disk is full, so the file backend has stopped",
             ring->path);
        warn("%s", error.message);
        problem_set(ring_backend.name, error.message);
        threads_make_stale();
    }
}

static void replace_ring(struct ring *ring) {
    if (state.ring) {
        /* The calling thread writes the last record, so it needs a place and a name there. */
        struct thread *thread = tk_core_thread();
        if (thread && thread->cursor.ring != state.ring) {
            ring_move_thread(thread, state.ring);
            ring_backend.name_thread(NULL, thread->id, thread->name);
        }
        ring_close(state.ring, thread);
        thread_leave_mapping();
        if (thread) ring_move_thread(thread, NULL);
    }
    state.ring = ring;
    state.ring_failure_is_known = false;
    state.adjustment[0] = '\0';
    state.control_seen = 0;
    if (ring && ring->path[0]) problem_set(ring_backend.name, NULL);
    if (ring) losses_hand_over(ring);
}

static struct ring *open_ring(const struct settings *settings, const char *path, tk_error *error) {
    if (!state.process_name[0]) tk_core_name_process(text_of(program_invocation_short_name), true);
    return ring_open(&(struct ring_request){path, settings->file_size, settings->file_keep,
                                            settings->file_mode, settings->run, state.process_id,
                                            state.process_name},
                     error);
}

static int match_ring(const struct settings *settings, const struct changes *changes,
                      tk_error *error) {
    bool is_asked_for = changes->named & (1U << SETTING_BACKENDS | 1U << SETTING_FILE);
    bool has_file = state.ring && state.ring->path[0] &&
                    (!is_asked_for || ring_is_at(state.ring, settings->file));
    tk_error cause;
    if (settings_want_file(settings) && !has_file && (is_asked_for || !state.file_was_refused)) {
        struct ring *ring = open_ring(settings, settings->file, &cause);
        if (!ring && is_asked_for) return fail(error, "%s", cause.message);
        state.file_was_refused = !ring;
        if (ring) {
            replace_ring(ring);
            return 0;
        }
        warn("%s", cause.message);
        problem_set(ring_backend.name, cause.message);
    }
    bool is_served = state.ring && (!state.ring->path[0] || settings_want_file(settings));
    if (state.subscribers > 0 && !is_served) {
        struct ring *ring = open_ring(settings, NULL, &cause);
        if (ring)
            replace_ring(ring);
        else
            warn("%s", cause.message);
    }
    return 0;
}

static void close_open_ranges(void) {
    struct thread *thread = state.phase == RECORDING ? tk_core_refresh() : NULL;
    if (!thread) return;
    async_close_all(thread);
    stack_disown(thread, &thread->stack, UINT32_MAX);
    tasks_disown(thread, UINT32_MAX);
}

/* At exit, while a profiler, a plug-in and the GPU's driver are still whole. */
static void stop_all_but_the_ring(void) {
    if (!lifecycle_finish_background_work()) return;
    lifecycle_lock();
    if (backends_running()) close_open_ranges();
    state.is_busy = true;
    backends_stop_all();
    state.settings.probes = 0;
    lifecycle_publish();
    state.is_busy = false;
    lifecycle_unlock();
}

int lifecycle_apply(const struct settings *settings, const struct changes *changes,
                    tk_error *error) {
    state.is_busy = true;
    settings_offer(changes);
    /* The ring goes last: moving an earlier run aside cannot be undone. */
    int result = backends_start(settings, changes, error) || match_ring(settings, changes, error);
    settings_offer(NULL);
    if (result == 0) {
        backends_commit();
        if (settings != &state.settings) state.settings = *settings;
        settings_export(settings, changes);
        state.phase = RECORDING;
        /* After the backends have started, so that it runs before a profiler's own handler. */
        if (!has_exit_handler) has_exit_handler = atexit(stop_all_but_the_ring) == 0;
        lifecycle_publish();
    } else {
        backends_undo();
    }
    state.is_busy = false;
    return -result;
}

void lifecycle_stop(void) {
    close_open_ranges();
    state.is_busy = true;
    state.phase = STOPPED;
    ADD(session, 1);
    lifecycle_load_settings(UINT32_MAX);
    backends_stop_all();
    replace_ring(NULL);
    state.file_was_refused = false;
    lifecycle_publish();
    state.is_busy = false;
}

void lifecycle_load_settings(uint32_t overridden) {
    if (state.has_settings) return;
    settings_read_environment(&state.settings, overridden);
    state.has_settings = true;
    lifecycle_publish();
}

bool lifecycle_catch_up(struct thread *thread) {
    if (state.is_busy) return false;
    if (state.phase == WAITING) {
        lifecycle_load_settings(0);
        lifecycle_apply(&state.settings, &(struct changes){0}, NULL);
    }
    lifecycle_heed_ring();
    ring_move_thread(thread, state.ring);
    if (state.ring) {
        thread->control = &state.ring->me->control;
        thread->control_seen = state.control_seen;
        losses_hand_over(state.ring);
    }
    thread->backends = state.backends;
    thread->smallest_budget = budgets_smallest();
    if (state.backends)
        memcpy(thread->thresholds, state.thresholds, sizeof thread->thresholds);
    else
        memset(thread->thresholds, 0, sizeof thread->thresholds);
    return true;
}

/* The child keeps the settings, and starts for itself at its first tracing call. */
void lifecycle_after_fork(void) {
    forked_at = clock_monotonic();
    session++;
    traces_gc = false;
    state.process_id = random_id();
    if (state.phase == RECORDING) state.phase = WAITING;
    ring_abandon_after_fork(state.ring);
    state.ring = NULL;
    state.backends = 0;
    problems_after_fork();
    backends_after_fork();
    housekeeper_after_fork();
    losses_after_fork();
    counters_reset();
    async_after_fork();
    threads_after_fork();
    gpu_after_fork();
}

static __attribute__((constructor)) void on_load(void) {
    clock_choose_source();
    channels_prepare();
    backends_prepare();
    state.process_id = random_id();
    lifecycle_watch_forks();
}

/* This follows the destructors of all that links to us, so the ring sees a hang or crash in one. */
static __attribute__((destructor)) void on_unload(void) {
    if (!lifecycle_lock_unless_stuck()) return;
    if (state.phase == RECORDING && !state.is_busy) lifecycle_stop();
    lifecycle_unlock();
}

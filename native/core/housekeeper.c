/* The thread that samples probes and copies the ring after an overrun. It exists only in processes
 * that have asked for either. Waking it is one futex call, which never waits. */
#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "bridge.h"
#include "core.h"

static bool is_running; /* under the lifecycle lock */
static uint32_t wakeups;
static uint32_t wanted_probes;
static uint64_t probe_interval;
static bool copy_is_wanted;
static pthread_mutex_t copying = PTHREAD_MUTEX_INITIALIZER;

static void wake(void) {
    int saved_errno = errno;
    ADD(wakeups, 1);
    syscall(SYS_futex, &wakeups, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
    errno = saved_errno;
}

void housekeeper_request_copy(void) {
    STORE(copy_is_wanted, true);
    wake();
}

void housekeeper_finish(void) {
    pthread_mutex_lock(&copying);
    if (EXCHANGE(copy_is_wanted, false)) {
        char source[PATH_MAX];
        tk_error error;
        int fd = lifecycle_open_ring(source, &error);
        bool has_failed = fd < 0 || ring_keep_overrun(fd, source, &error) != 0;
        problem_set("budgets", has_failed ? error.message : NULL);
        if (has_failed) tk_core_count_loss(LOST_OVERRUN_COPY_SKIPPED, 1);
    }
    pthread_mutex_unlock(&copying);
}

static void *run(void *argument UNUSED) {
    tk_core_name_thread(text_of("tracekit"), false);
    for (uint64_t sampled_at = 0;;) {
        uint32_t seen = LOAD_ACQUIRE(wakeups), probes = LOAD(wanted_probes);
        uint64_t interval = LOAD(probe_interval), now = clock_monotonic();
        housekeeper_finish();
        if (probes && (!sampled_at || now - sampled_at >= interval)) {
            probes_sample(probes);
            sampled_at = now;
        }
        uint64_t wait = sampled_at + interval - now;
        struct timespec timeout = {(time_t)(wait / SECOND), (long)(wait % SECOND)};
        syscall(SYS_futex, &wakeups, FUTEX_WAIT_PRIVATE, seen, probes ? &timeout : NULL, NULL, 0);
    }
    return NULL;
}

void housekeeper_configure(uint32_t probes, uint64_t interval, bool has_budgets) {
    bool has_changed = probes != wanted_probes || interval != probe_interval;
    STORE(wanted_probes, probes);
    STORE(probe_interval, interval);
    if (is_running && has_changed) wake();
    if (is_running || !(probes || has_budgets)) return;
    is_running = thread_spawn(run, "tracekit") == 0;
    problem_set("probes",
                is_running ? NULL : "cannot start a thread for probes and overrun copies");
}

void housekeeper_after_fork(void) {
    is_running = copy_is_wanted = false;
    pthread_mutex_init(&copying, NULL);
}

/* Surviving a ring that is truncated, or whose disk has no room for a page.
 *
 * Either raises SIGBUS in whichever thread touches the page. The handler puts private memory in the
 * file's place, where the interrupted store finishes harmlessly; the control word then reads as 0,
 * which sends every thread to find out. */
#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "internal.h"

/* The ring in use, and one that is being opened to replace it. */
static struct ring *watched[2];
static uint32_t handlers_running;
static struct sigaction previous;
static bool is_installed;

bool ring_detach(struct ring *ring) {
    STORE(ring->is_detached, 1);
    /* This drops the locks too, so the process is seen to have gone. */
    return mmap(ring->header, ring->size, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) != MAP_FAILED;
}

static bool is_about(const struct ring *ring, const siginfo_t *info) {
    if (info->si_code > 0) return (uintptr_t)info->si_addr - (uintptr_t)ring->header < ring->size;
    /* A handler installed later, such as Python's faulthandler, raises it again with no address. */
    struct stat status;
    return info->si_pid == getpid() && !LOAD(ring->is_detached) &&
           fstat(ring_fd(ring), &status) == 0 && (size_t)status.st_size < ring->size;
}

static void pass_on(int number, siginfo_t *info, void *context) {
    if (previous.sa_flags & SA_SIGINFO) {
        previous.sa_sigaction(number, info, context);
    } else if (previous.sa_handler != SIG_DFL && previous.sa_handler != SIG_IGN) {
        previous.sa_handler(number);
    } else if (previous.sa_handler == SIG_DFL || info->si_code > 0) {
        /* A fault repeats on return, and then leaves its own address in the core file. */
        (void)signal(number, SIG_DFL);
        if (info->si_code <= 0) (void)raise(number);
    }
}

static void on_bus_error(int number, siginfo_t *info, void *context) {
    int saved_errno = errno;
    bool is_handled = false;
    ADD(handlers_running, 1);
    for (size_t i = 0; i < COUNT_OF(watched) && !is_handled; i++) {
        struct ring *ring = __atomic_load_n(&watched[i], __ATOMIC_SEQ_CST);
        if (!ring || !is_about(ring, info)) continue;
        STORE(ring->has_failed, 1);
        is_handled = ring_detach(ring);
    }
    SUBTRACT(handlers_running, 1);
    errno = saved_errno;
    if (!is_handled) pass_on(number, info, context);
}

void guard_watch(struct ring *ring) {
    if (!is_installed) {
        struct sigaction action = {.sa_sigaction = on_bus_error,
                                   .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};
        is_installed = sigaction(SIGBUS, &action, &previous) == 0;
    }
    bool first_is_needed = watched[0] && !LOAD(watched[0]->is_detached);
    STORE_RELEASE(watched[first_is_needed], ring);
}

/* NULL forgets them all, in a forked child. */
void guard_forget(struct ring *ring) {
    if (!ring) handlers_running = 0;
    for (size_t i = 0; i < COUNT_OF(watched); i++)
        if (!ring || watched[i] == ring) (void)EXCHANGE(watched[i], NULL);
    while (__atomic_load_n(&handlers_running, __ATOMIC_SEQ_CST))
        ;
}

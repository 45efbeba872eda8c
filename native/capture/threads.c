/* Thread names. NVTX lets any thread name any other, but a thread's state is its own, so a name for
 * another waits here until that thread's next event. */
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "capture.h"

#define IN_USE UINT32_MAX

uint32_t name_waits_for[WAITING_NAMES];
/* Each belongs to whoever has put IN_USE in its place above. */
static char names[WAITING_NAMES][SHORT_NAME_BYTES];

void thread_name(uint32_t thread_id, struct text name) {
    if (!name.bytes || thread_id == IN_USE) {
        tk_core_lost(LOST_BAD_CALL, 1);
        return;
    }
    uint32_t own_id = (uint32_t)syscall(SYS_gettid);
    /* NVTX's manual once gave pthread_self() as the id, and programs still pass it. */
    if (thread_id == own_id || thread_id == (uint32_t)pthread_self()) {
        SWAP_IF(name_waits_for[own_id % WAITING_NAMES], own_id, 0);
        tk_core_name_thread(name, false);
        return;
    }
    uint32_t place = thread_id % WAITING_NAMES;
    if (EXCHANGE(name_waits_for[place], IN_USE) == IN_USE) {
        tk_core_lost(LOST_NVTX_UNSUPPORTED, 1);
        return;
    }
    tk_clean_text(names[place], sizeof names[place], name.bytes, name.size);
    STORE_RELEASE(name_waits_for[place], thread_id);
}

COLD void thread_take_name(struct thread *thread) {
    uint32_t expected = thread->id, place = thread->id % WAITING_NAMES;
    if (!SWAP_IF(name_waits_for[place], expected, IN_USE)) return;
    char name[SHORT_NAME_BYTES];
    memcpy(name, names[place], sizeof name);
    STORE_RELEASE(name_waits_for[place], 0);
    tk_core_name_thread(text_of(name), false);
}

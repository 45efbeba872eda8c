/* Every GPU call at once, from threads and contexts that come and go. Made for the sanitizers. */
#include <assert.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>

#include "simulator/simulator.h"
#include "tracekit.h"

enum { THREADS = 6, ROUNDS = 8, RANGES = 300 };

static void *work(void *argument) {
    uintptr_t number = (uintptr_t)argument;
    bool has_own_context = number % 3 == 0;
    CUcontext context = has_own_context ? sim_create_context(0) : sim_set_device(number % 2);
    CUstream stream = number % 4 ? sim_create_stream(false) : CU_STREAM_PER_THREAD;
    tk_attrs attrs = TK_ATTRS_INIT;
    attrs.payload = tk_u64(number);
    for (int i = 0; i < RANGES; i++) {
        char name[32];
        sprintf(name, "inner %d", i % 50);
        sim_hold(stream);
        tk_cuda_begin(TK_CHANNEL_DEFAULT, "outer", stream, &attrs);
        tk_cuda_begin(TK_CHANNEL_DEFAULT, name, stream, NULL);
        sim_launch(stream, (number + 1) * 1000);
        tk_cuda_end(TK_CHANNEL_DEFAULT, name, &attrs);
        tk_cuda_end(TK_CHANNEL_DEFAULT, "outer", NULL);
        sim_release(stream);
        if (i % 37 == 0)
            assert(fabs(tk_cuda_collect(TK_CHANNEL_DEFAULT, "outer") * 1e6 - (number + 1)) < 0.3);
        if (i % 91 == 0) tk_cuda_collect_all(i % 2);
        if (i == 150) tk_flush();
    }
    if (has_own_context) {
        tk_cuda_collect_all(true);
        sim_destroy_context(context);
    } else {
        tk_cuda_begin(TK_CHANNEL_DEFAULT, "left open", stream, NULL);
    }
    return NULL;
}

int main(void) {
    sim_set_device(0);
    for (int round = 0; round < ROUNDS; round++) {
        pthread_t threads[THREADS];
        for (uintptr_t i = 0; i < THREADS; i++)
            pthread_create(&threads[i], NULL, work, (void *)i);
        for (int i = 0; i < THREADS; i++)
            pthread_join(threads[i], NULL);
    }
}

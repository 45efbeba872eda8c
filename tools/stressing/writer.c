/* Records steps that check themselves, on several threads, until its input closes.
 *
 * usage: writer LEDGER THREADS FORKS
 *
 * Each thread and each forked child is a writer with a line in the ledger, a shared file that says
 * how many of its steps have returned. checks.py knows what a step must look like. */
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <tracekit.h>
#include <unistd.h>

struct line {
    _Atomic uint64_t steps;
    uint64_t started[2]; /* the time before each of the last two steps, by parity */
    uint64_t pid;
};

static struct line *ledger; /* line 0 counts the others */
static atomic_bool is_stopping;

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static void take_step(uint64_t writer, uint64_t step, uint64_t previous_start) {
    uint64_t flow = (writer << 32 | step) * 0x9E3779B97F4A7C15;
    char name[64], padding[128];
    snprintf(name, sizeof name, "step %u", (unsigned)(flow >> 56));
    snprintf(padding, sizeof padding, "%0*u", (int)(flow >> 40 & 63), (unsigned)step);
    tk_field fields[] = {{"writer", tk_u64(writer)},
                         {"step", tk_u64(step)},
                         {"after", tk_u64(previous_start)},
                         {"padding", tk_text(padding)}};
    tk_attrs attrs = TK_ATTRS_INIT;
    attrs.payload = tk_fields(fields, 4);
    attrs.id = attrs.flow = flow;
    tk_begin_with(TK_CHANNEL_PIPELINE, name, &attrs);
    tk_begin(TK_CHANNEL_CAMERA, "plain");
    tk_end(TK_CHANNEL_CAMERA, "plain");
    tk_async_begin(TK_CHANNEL_COMM, name, &attrs);
    tk_async_end(TK_CHANNEL_COMM, name, &attrs);
    tk_end(TK_CHANNEL_RADAR, "never begun");
    tk_end(TK_CHANNEL_PIPELINE, name);
}

static void *write_steps(void *most) {
    uint64_t writer = ++ledger[0].steps;
    struct line *line = &ledger[writer];
    line->pid = (uint64_t)getpid();
    for (uint64_t step = 0; step < (uintptr_t)most && !is_stopping; step++) {
        line->started[step % 2] = now();
        take_step(writer, step, line->started[(step + 1) % 2]);
        line->steps = step + 1;
    }
    return NULL;
}

int main(int count, char **arguments) {
    if (count != 4) return 2;
    int fd = open(arguments[1], O_RDWR), threads = atoi(arguments[2]), forks = atoi(arguments[3]);
    ledger = mmap(NULL, (size_t)lseek(fd, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    pthread_t started[threads];
    for (int i = 0; i < threads; i++)
        pthread_create(&started[i], NULL, write_steps, (void *)UINTPTR_MAX);
    for (int i = 0; i < forks; i++) {
        if (fork() == 0) {
            write_steps((void *)20);
            if (i % 2) exit(0);
            _exit(0);
        }
        int status;
        if (wait(&status) < 0 || status != 0) return 1;
    }
    tk_enabled(TK_CHANNEL_DEFAULT, TK_LEVEL_INFO);
    puts("ready");
    fflush(stdout);
    poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, -1);
    is_stopping = 1;
    for (int i = 0; i < threads; i++)
        pthread_join(started[i], NULL);
    return 0;
}

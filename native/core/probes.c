/* The sampled probes: counters on the RUNTIME channel. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "core.h"

static void sample(const char *name, const char *unit, uint32_t time_scope, uint64_t value) {
    tk_counter_attrs attrs = TK_COUNTER_ATTRS_INIT;
    attrs.unit = unit;
    attrs.time_scope = time_scope;
    tk_sample(tk_counter(TK_CHANNEL_RUNTIME, name, &attrs), tk_i64((int64_t)value));
}

/* The number that follows `key` in a small file of /proc. */
static bool read_number(const char *path, const char *key, uint64_t *number) {
    char text[512] = "";
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return false;
    const char *found = read(fd, text, sizeof text - 1) > 0 ? strstr(text, key) : NULL;
    close(fd);
    if (found) *number = strtoull(found + strlen(key), NULL, 10);
    return found;
}

static void sample_memory(void) {
    uint64_t pages;
    if (read_number("/proc/self/statm", " ", &pages))
        sample("memory.resident", "bytes", TK_TIME_POINT, pages * (uint64_t)sysconf(_SC_PAGESIZE));
    else
        problem_set("memory probe", "cannot read /proc/self/statm");
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    sample("memory.minor_faults", "faults", TK_TIME_SINCE_START, (uint64_t)usage.ru_minflt);
    sample("memory.major_faults", "faults", TK_TIME_SINCE_START, (uint64_t)usage.ru_majflt);
}

static void sample_io(void) {
    static const char *const counters[][2] = {{"rchar: ", "io.read"},
                                              {"wchar: ", "io.written"},
                                              {"\nread_bytes: ", "io.disk_read"},
                                              {"\nwrite_bytes: ", "io.disk_written"}};
    for (size_t i = 0; i < COUNT_OF(counters); i++) {
        uint64_t bytes;
        if (read_number("/proc/self/io", counters[i][0], &bytes))
            sample(counters[i][1], "bytes", TK_TIME_SINCE_START, bytes);
        else
            problem_set("io probe", "cannot read /proc/self/io");
    }
}

void probes_sample(uint32_t probes) {
    if (!tk_enabled(TK_CHANNEL_RUNTIME, TK_LEVEL_INFO)) return;
    if (probes & PROBE_MEMORY) sample_memory();
    if (probes & PROBE_IO) sample_io();
    if (probes & PROBE_GPU_MEMORY && gpu_sample_memory) gpu_sample_memory();
}

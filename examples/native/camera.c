/* A C program that records with no Python.
 *
 *     cc camera.c $(tracekit flags) -o camera
 *     TRACEKIT_FILE=trace.bin ./camera && tracekit dump trace.bin */
#include <tracekit.h>
#include <unistd.h>

int main(void) {
    tk_name_thread("capture");
    tk_counter_attrs bytes = TK_COUNTER_ATTRS_INIT;
    bytes.unit = "B";
    bytes.flags = TK_COUNTER_DELTA;
    tk_counter_t received = tk_counter(TK_CHANNEL_CAMERA, "received", &bytes);

    for (uint64_t number = 1; number <= 10; number++) {
        tk_attrs frame = TK_ATTRS_INIT;
        frame.flow = number;
        tk_begin_with(TK_CHANNEL_CAMERA, "frame", &frame);

        tk_begin(TK_CHANNEL_CAMERA, "expose");
        usleep(2000);
        tk_end(TK_CHANNEL_CAMERA, "expose");
        tk_sample(received, tk_i64(1920 * 1080));
        tk_mark(TK_CHANNEL_CAMERA, "ready");

        tk_end(TK_CHANNEL_CAMERA, "frame");
    }
}

// Scope guards, and a range that follows each frame to another thread.
//
//     c++ -std=c++17 pipeline.cpp $(tracekit flags) -pthread -o pipeline
//     TRACEKIT_FILE=trace.bin ./pipeline && tracekit dump trace.bin
#include <chrono>
#include <thread>
#include <tracekit.hpp>
#include <vector>

using namespace std::chrono_literals;

static int detect(int frame) {
    TK_FUNCTION(TK_CHANNEL_PERCEPTION, tracekit::flow{frame});
    std::this_thread::sleep_for(2ms);

    tracekit::span nms{TK_CHANNEL_PERCEPTION, "nms", tracekit::payload{0.5}};
    int boxes = frame % 4;
    nms.end(tracekit::fields{{"boxes", boxes}, {"model", "small"}});
    return boxes;
}

static void plan(int frame, tracekit::async_range latency) {
    TK_FUNCTION(TK_CHANNEL_PLANNING, tracekit::flow{frame});
    std::this_thread::sleep_for(3ms);
    latency.end();
}

int main() {
    const tracekit::counter boxes{TK_CHANNEL_PERCEPTION, "boxes", tracekit::minimum{0}};
    std::vector<std::thread> planners;
    for (int frame = 1; frame <= 10; frame++) {
        tracekit::async_range latency{TK_CHANNEL_LATENCY, "frame", tracekit::flow{frame}};
        boxes.sample(detect(frame));
        planners.emplace_back(plan, frame, std::move(latency));
    }
    for (std::thread &planner : planners)
        planner.join();
}

// A program on nvtx3.hpp.
#include <nvtx3/nvtx3.hpp>
#include <stdexcept>
#include <thread>

struct planner {
    static constexpr char const *name{"Planner"};
};
struct search {
    static constexpr char const *name{"search"};
    static constexpr uint32_t id{4};
};
struct expand {
    static constexpr char const *message{"expand"};
};

static void plan(int32_t steps) {
    NVTX3_FUNC_RANGE_IN(planner);
    for (int32_t step = 0; step < steps; step++) {
        nvtx3::scoped_range_in<planner> range{nvtx3::registered_string_in<planner>::get<expand>(),
                                              nvtx3::named_category_in<planner>::get<search>(),
                                              nvtx3::rgb{1, 2, 3}, nvtx3::payload{step}};
        if (step == 1) throw std::runtime_error("no path");
    }
}

int main() {
    nvtx3::scoped_range whole{"main"};
    try {
        plan(5);
    } catch (const std::runtime_error &) {
        nvtx3::mark_in<planner>("failed", nvtx3::payload{2.5});
    }
    nvtx3::unique_range request{"request"};
    std::thread([moved = std::move(request)] { nvtx3::scoped_range range{L"reply"}; }).join();
}

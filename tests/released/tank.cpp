// A C++ simulator: keep a leaking tank at its set level. Each instance is an ordinary object.
#include <atomic>
#include <cmath>
#include <new>
#include <random>

#include "fastpg.h"

namespace {

enum Error { OUT_OF_MEMORY = 1, BURST = 2 };
std::atomic<int> live_tanks;

struct Tank {
    double leak, burst_level, level = 0;
    std::mt19937_64 random;
};

int create(const double *params, void **instance) {
    *instance = new (std::nothrow) Tank{params[0], params[1]};
    if (!*instance) return OUT_OF_MEMORY;
    ++live_tanks;
    return 0;
}

void destroy(void *instance) {
    delete static_cast<Tank *>(instance);
    --live_tanks;
}

int reset(void *instance, uint64_t seed, fastpg_outcome *outcome) {
    Tank &tank = *static_cast<Tank *>(instance);
    tank.random.seed(seed);
    tank.level = std::uniform_real_distribution<>(0, 2)(tank.random);
    outcome->observation[0] = tank.level - 1;
    return 0;
}

int step(void *instance, const void *action, fastpg_outcome *outcome) {
    Tank &tank = *static_cast<Tank *>(instance);
    double inflow = *static_cast<const float *>(action);
    double rain = std::uniform_real_distribution<>(0, 0.02)(tank.random);
    tank.level = std::fmax(0, tank.level + 0.2 * inflow + rain - tank.leak * std::sqrt(tank.level));
    outcome->observation[0] = tank.level - 1;
    outcome->reward = -std::pow(tank.level - 1, 2);
    return tank.level > tank.burst_level ? BURST : 0;
}

const char *describe_error(int code) { return code == BURST ? "the tank burst" : "out of memory"; }

}  // namespace

extern "C" const fastpg_simulator *fastpg_get_simulator() {
    static const float low = -1, high = 1;
    static const fastpg_simulator simulator = {
        .abi_version = FASTPG_ABI_VERSION,
        .name = "Tank",
        .max_steps = 40,
        .param_count = 2,
        .observation_size = 1,
        .action_size = 1,
        .action_low = &low,
        .action_high = &high,
        .create = create,
        .destroy = destroy,
        .reset = reset,
        .step = step,
        .describe_error = describe_error,
    };
    return &simulator;
}

extern "C" int count_live_tanks() { return live_tanks; }

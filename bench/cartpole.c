/* CartPole as a user would write it in C, in both forms of the simulator interface. */
#include <math.h>
#include <stdlib.h>

#include "fastpg.h"

static inline double uniform(uint64_t *stream) {
    *stream = *stream * 6364136223846793005u + 1442695040888963407u;
    return (*stream >> 11) * 0x1p-53;
}

static inline void start(double *state, uint64_t *stream, float *observation) {
    for (int i = 0; i < 4; i++) observation[i] = state[i] = 0.1 * uniform(stream) - 0.05;
}

static inline int move(double *state, int action, float *observation) {
    double sine = sin(state[2]), cosine = sqrt(1 - sine * sine);
    double drive = ((action ? 10 : -10) + 0.05 * state[3] * state[3] * sine) / 1.1;
    double turn = (9.8 * sine - cosine * drive) / (0.5 * (4.0 / 3 - 0.1 * cosine * cosine / 1.1));
    state[0] += 0.02 * state[1];
    state[1] += 0.02 * (drive - 0.05 * turn * cosine / 1.1);
    state[2] += 0.02 * state[3];
    state[3] += 0.02 * turn;
    for (int i = 0; i < 4; i++) observation[i] = state[i];
    return (fabs(state[0]) > 2.4) | (fabs(state[2]) > 12 * M_PI / 180);
}

static int create(const double *params, void **instance) {
    return !(*instance = malloc(4 * sizeof(double)));
}

static int reset(void *instance, uint64_t seed, fastpg_outcome *outcome) {
    start(instance, &seed, outcome->observation);
    return 0;
}

static int step(void *instance, const void *action, fastpg_outcome *outcome) {
    outcome->terminated = move(instance, *(const int32_t *)action, outcome->observation);
    outcome->reward = 1;
    return 0;
}

static int64_t reset_block(const fastpg_block *block) {
    for (int64_t i = 0; i < block->size; i++)
        start((double *)block->states + 4 * i, block->streams + i, block->observations + 4 * i);
    return block->size;
}

static int64_t step_block(const fastpg_block *given) {
    const fastpg_block block = *given;
#pragma omp simd simdlen(8)
    for (int64_t i = 0; i < block.size; i++) {
        int action = ((const int32_t *)block.actions)[i];
        block.terminated[i] = move((double *)block.states + 4 * i, action, block.observations + 4 * i);
        block.rewards[i] = 1;
    }
    return block.size;
}

static const int64_t choices = 2;
#define SHARED                                                                 \
    .abi_version = FASTPG_ABI_VERSION, .max_steps = 500, .observation_size = 4, \
    .action_size = 1, .action_choices = &choices

const fastpg_simulator *objects(void) {
    static const fastpg_simulator it = {SHARED, .create = create, .destroy = free, .reset = reset, .step = step};
    return &it;
}

const fastpg_simulator *blocks(void) {
    static const fastpg_simulator it = {SHARED, .state_words = 4, .reset_block = reset_block, .step_block = step_block};
    return &it;
}

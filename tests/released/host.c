/* A host with no Python: it runs a trained policy in its own loop, then computes advantages. */
#include <stdio.h>
#include <stdlib.h>

#include "fastpg.h"

enum { STEPS = 20 };

static void check(int64_t status, const char *what) {
    if (status != FASTPG_OK) {
        fprintf(stderr, "%s failed with status %d\n", what, (int)status);
        exit(1);
    }
}

int main(int argc, char **argv) {
    static int64_t data[1 << 16];
    FILE *file = argc > 1 ? fopen(argv[1], "rb") : NULL;
    if (!file) return 2;
    fastpg_policy policy = {.data = data, .size = fread(data, 1, sizeof data, file)};
    fclose(file);
    check(fastpg_open_policy(&policy), "opening the policy");

    float position = 2, push, *scratch = malloc(policy.scratch_size * sizeof *scratch);
    fastpg_acting acting = {
        .data = data, .count = 1, .observations = &position, .actions = &push, .scratch = scratch};
    double rewards[STEPS], values[STEPS], advantages[STEPS], pushes[STEPS], last_value = 0;
    for (int t = 0; t < STEPS; t++) {
        check(fastpg_act(&acting), "acting");
        values[t] = position;
        rewards[t] = -position * position;
        pushes[t] = push;
        position += 0.2f * push;
    }

    fastpg_series series = {.steps = STEPS, .sequences = 1, .rewards = rewards, .values = values,
                            .last_value = &last_value, .gamma = 0.99, .lam = 0.95, .out = advantages};
    check(fastpg_gae(&series), "GAE");
    for (int t = 0; t < STEPS; t++)
        printf("%.17g %.17g %.17g %.17g\n", values[t], pushes[t], rewards[t], advantages[t]);
    free(scratch);
    return 0;
}

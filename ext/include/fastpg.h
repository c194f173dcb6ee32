/* The interface between fastpg's rollout loop and a simulator. Built-in simulators use it too. */
#ifndef FASTPG_H
#define FASTPG_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A run of simulator instances. Each array has one row per instance, and none overlaps another. */
typedef struct fastpg_block {
    int64_t size;        /* how many instances */
    const void *context; /* the simulator's own data, shared by all instances */
    void *states;        /* rows of 8-byte words that fastpg may move but never reads */
    uint64_t *streams;   /* random state, seeded for each episode before reset */
    const void *actions; /* int32_t if discrete; otherwise float, clipped to the bounds */
    float *observations; /* out */
    uint8_t *masks;      /* out, if the simulator has invalid actions: 1 where one is allowed */
    double *rewards;     /* out, from step */
    uint8_t *terminated; /* out, from step */
    uint8_t *truncated;  /* out, from step; zero beforehand, and fastpg adds its own time limit */
} fastpg_block;

/* Resets or steps the instances in order and returns how many it completed, so a number below
 * block->size names the one that failed. It is called without the GIL. */
typedef int64_t (*fastpg_block_function)(const fastpg_block *block);

#ifdef __cplusplus
}
#endif

#endif

/* A clock cheap enough to read at every simulator step. It may lag by a few milliseconds. */
#include <stdint.h>
#include <time.h>

static inline int64_t coarse_milliseconds(void) {
    struct timespec now;
#ifdef CLOCK_MONOTONIC_COARSE
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
#else
    timespec_get(&now, TIME_UTC);
#endif
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

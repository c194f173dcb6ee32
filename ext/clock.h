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

/* One turn of a busy wait, which leaves the core to its other hardware thread. Returns the time. */
static inline int64_t spin_microseconds(void) {
    struct timespec now;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

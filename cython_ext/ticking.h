/* What a thread that ticks without the GIL needs of the system. */
#include <poll.h>
#include <pthread.h>
#include <stdint.h>
#include <time.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#include <sys/syscall.h>
#endif

static inline int64_t load_shared(const int64_t *place) { return __atomic_load_n(place, __ATOMIC_ACQUIRE); }
static inline void store_shared(int64_t *place, int64_t value) { __atomic_store_n(place, value, __ATOMIC_RELEASE); }

/* The clock of Python's time.monotonic_ns. */
static inline int64_t monotonic_ns(void) {
    struct timespec now;
#ifdef __APPLE__
    clock_gettime(CLOCK_UPTIME_RAW, &now);
#else
    clock_gettime(CLOCK_MONOTONIC, &now);
#endif
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* By default Linux lets a thread's timers ring 50 µs late. */
static inline void wake_promptly(void) {
#ifdef __linux__
    prctl(PR_SET_TIMERSLACK, 1UL);
#endif
}

/* From Linux 6.12, a thread that wakes takes the processor at once from one with a longer time slice. 0 is the default. */
static inline void set_slice(int thread, int64_t slice_ns) {
#ifdef __linux__
    struct { uint32_t size, policy; uint64_t flags; int32_t nice; uint32_t priority; uint64_t slice_ns, unused[2]; } own;
    if (syscall(SYS_sched_getattr, thread, &own, sizeof own, 0) == 0 && own.policy == SCHED_OTHER) {
        own.slice_ns = slice_ns;
        syscall(SYS_sched_setattr, thread, &own, 0);
    }
#endif
}

/* It may return early. A long sleep ends when the bell, a socket, is readable. poll is coarse, so it leaves a rest. */
static inline void sleep_ns(int64_t span_ns, int bell) {
    int64_t span_ms = span_ns / 1000000;
    if (span_ms >= 20) {
        struct pollfd readable = {bell, POLLIN, 0};
        poll(&readable, 1, span_ms > 60000 ? 59000 : (int)(span_ms - span_ms / 64 - 10));
    } else {
        struct timespec span = {0, (long)span_ns};
        nanosleep(&span, NULL);
    }
}

/* The socket does not block, and one that is full has been rung already. */
static inline void ring_bell(int bell) { (void)!write(bell, "", 1); }

/* The floor for any fixed-rate loop: sleep until each tick, and do nothing.
 * Usage: bare_loop RATE_HZ TICKS. It asks for the least timer slack, as rtpace does.
 * Prints each tick's lateness in nanoseconds and the slots that it skipped, counted as rtpace counts them. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <time.h>

static const int64_t NS_PER_S = 1000000000;

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * NS_PER_S + now.tv_nsec;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    int64_t period_ns = NS_PER_S / atoll(argv[1]), ticks = atoll(argv[2]);
    int64_t *overdue_ns = calloc(ticks, sizeof *overdue_ns);
    if (!overdue_ns || prctl(PR_SET_TIMERSLACK, 1UL)) return 1;
    int64_t due_ns = now_ns() + period_ns;
    for (int64_t tick = 0; tick < ticks; tick++) {
        struct timespec due = {due_ns / NS_PER_S, due_ns % NS_PER_S};
        while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL)) {}
        overdue_ns[tick] = now_ns() - due_ns;
        due_ns += (overdue_ns[tick] / period_ns + 1) * period_ns;
    }
    for (int64_t tick = 0; tick < ticks; tick++)
        printf("%lld %lld\n", (long long)overdue_ns[tick], (long long)(overdue_ns[tick] / period_ns));
    return 0;
}

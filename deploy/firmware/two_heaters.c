/* An example device in C, with continuous outputs: two heaters and two thermometers on a board behind a pipe.
 *
 *   cc -O2 -o two_heaters two_heaters.c -lmosquitto -lcjson -lm
 *   ./two_heaters HOST PORT PREFIX RATE_HZ < FROM_BOARD > TO_BOARD
 *
 * The board, or a simulation of one, gets the line "set Q1 Q2" whenever a heater changes, in per cent. At each tick it
 * gets "read N", and answers "N T1 T2". two_heaters.toml is the controller's side. -DSLEW_PER_S=5 limits the slew.
 * With -DREADINGS=4 the board answers with two more numbers, such as the set points of its dials.
 */
#ifndef READINGS
#define READINGS 2
#endif
#define OUTPUTS 2
#include "device.h"

#include <unistd.h>

#ifndef SLEW_PER_S
#define SLEW_PER_S INFINITY
#endif

const struct output outputs[OUTPUTS] = {{0, 100, 0, SLEW_PER_S}, {0, 100, 0, SLEW_PER_S}};

static void rig_apply(double percent[OUTPUTS], micros now_us) {
    (void)now_us;
    printf("set %.7g %.7g\n", percent[0], percent[1]);
    fflush(stdout);
}

/* False if none is whole by the deadline. What has come of it is kept for the next call. */
static bool next_line(char *line, size_t size, micros deadline_us) {
    static size_t length;
    struct pollfd board = {fileno(stdin), POLLIN, 0};
    for (micros wait_us; (wait_us = deadline_us - clock_us()) > 0;) {
        struct timespec wait = {wait_us / 1000000, wait_us % 1000000 * 1000};
        if (ppoll(&board, 1, &wait, NULL) < 1) break;
        if (read(board.fd, &line[length], 1) < 1) {
            raise(SIGTERM); /* the board is gone */
            break;
        }
        if (line[length] == '\n' || ++length == size - 1) {
            line[length] = 0, length = 0;
            return true;
        }
    }
    return false;
}

static bool is_answer(char *line, long long asked, double degrees[READINGS]) {
    char *end;
    if (strtoll(line, &end, 10) != asked) return false;
    for (int at = 0; at < READINGS; at++) {
        degrees[at] = strtod(line = end, &end);
        if (end == line) return false;
    }
    return true;
}

/* A board that is slow counts as failed, since waiting for it would hold up the expiry. */
static double rig_measure(micros now_us, bool reset, double degrees[READINGS]) {
    (void)reset;
    static char line[128];
    static long long asked;
    printf("read %lld\n", ++asked);
    fflush(stdout);
    while (next_line(line, sizeof line, now_us + period_us / 2))
        if (is_answer(line, asked, degrees)) return NAN;
    for (int at = 0; at < READINGS; at++) degrees[at] = NAN;
    return NAN;
}

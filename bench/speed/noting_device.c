/* The example pendulum, which also prints each round trip that it reports: when, and how long, in microseconds.
 * A second subscriber would be more work for the broker. */
#define _GNU_SOURCE
#include <mosquitto.h>

static void note_round_trip(void);
#define mosquitto_publish(...) (note_round_trip(), mosquitto_publish(__VA_ARGS__))
#include "../../deploy/firmware/pendulum.c"

static void note_round_trip(void) {
    if (round_trip_us >= 0) printf("%lld %lld\n", tick_us, round_trip_us);
}

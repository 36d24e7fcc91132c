/* docs/protocol.md on libmosquitto: all of a device but its rig. pendulum.c and two_heaters.c are rigs.
 *
 * A rig defines READINGS, and either ACTIONS and SAFE_ACTION for version 1, or OUTPUTS for version 2. It then includes
 * this file, and writes what is declared under "The rig". MQTT_USER and MQTT_PASSWORD in the environment log it in.
 */
#define _GNU_SOURCE
#include <cjson/cJSON.h>
#include <math.h>
#include <mosquitto.h>
#include <netdb.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>

typedef long long micros;

static micros period_us;

static micros clock_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

/* ---- The rig ---- */

#ifdef OUTPUTS
enum { VERSION = 2, VALUES = OUTPUTS };

/* A slew_per_s of INFINITY is no limit. */
extern const struct output { double low, high, safe, slew_per_s; } outputs[OUTPUTS];
#else
enum { VERSION = 1, VALUES = 1 }; /* the one value is the action's index */
#endif

/* If the hardware rounds a value, it writes back what really acts. */
static void rig_apply(double values[VALUES], micros now_us);

/* A failed sensor reads NAN. Returns the reward, or NAN to leave that to the controller. */
static double rig_measure(micros now_us, bool reset, double readings[READINGS]);

/* ---- The protocol ---- */

typedef struct {
    long long n; /* the tick that it answered, or -1 for no command */
    double values[VALUES];
    bool jump;
    micros expires_us;
} command;

static command no_command = {.n = -1, .jump = true}, in_force, pending;
static long long boot, n = -1, episode;
static micros tick_us, lag_us, round_trip_us = -1;
static bool awaits_answer, reset_asked;
static char observation_topic[256], command_topic[256];

/* Returns whether a value has changed. */
static bool apply(command next, micros now_us) {
#ifdef OUTPUTS
    for (int at = 0; at < OUTPUTS; at++) {
        double step = next.jump ? INFINITY : outputs[at].slew_per_s * period_us / 1e6, before = in_force.values[at];
        double reached = fmin(fmax(next.values[at], before - step), before + step);
        next.values[at] = fmin(fmax(reached, outputs[at].low), outputs[at].high);
    }
#endif
    if (memcmp(next.values, in_force.values, sizeof next.values)) rig_apply(next.values, now_us);
    bool has_changed = memcmp(next.values, in_force.values, sizeof next.values);
    in_force = next;
    return has_changed;
}

static void put_in_force(command next, micros now_us) {
    if (apply(next, now_us)) lag_us = now_us > tick_us ? now_us - tick_us : 1;
}

static void check_expiry(micros now_us) {
    if (in_force.n >= 0 && now_us >= in_force.expires_us) put_in_force(no_command, now_us);
}

/* NaN if it is missing, which fails every comparison. */
static double number(const cJSON *message, const char *key) {
    return cJSON_GetNumberValue(cJSON_GetObjectItemCaseSensitive(message, key));
}

static bool flag(const cJSON *message, const char *key) {
    return cJSON_IsTrue(cJSON_GetObjectItemCaseSensitive(message, key));
}

static bool read_values(const cJSON *message, double values[VALUES]) {
#ifdef OUTPUTS
    const cJSON *list = cJSON_GetObjectItemCaseSensitive(message, "u");
    if (!cJSON_IsArray(list) || cJSON_GetArraySize(list) != OUTPUTS) return false;
    for (int at = 0; at < OUTPUTS; at++)
        if (!isfinite(values[at] = cJSON_GetNumberValue(cJSON_GetArrayItem(list, at)))) return false;
    return true;
#else
    values[0] = floor(number(message, "a"));
    return values[0] >= 0 && values[0] < ACTIONS;
#endif
}

static void obey(const cJSON *message, micros now_us) {
    if (flag(message, "stop")) {
        awaits_answer = false;
        pending = no_command;
        put_in_force(no_command, now_us);
        return;
    }
    command accepted = {.n = n, .jump = flag(message, "jump")};
    double ttl_us = 1000 * number(message, "ttl");
    if (number(message, "v") != VERSION || !read_values(message, accepted.values)) return;
    if (!awaits_answer || number(message, "boot") != boot || number(message, "n") != n) return;
    if (!(now_us - tick_us < ttl_us && ttl_us < 1e15)) return;
    awaits_answer = false;
    round_trip_us = now_us - tick_us;
    if (flag(message, "reset")) episode++, reset_asked = true;
    accepted.expires_us = tick_us + (micros)ttl_us;
    if (flag(message, "next")) pending = accepted;
    else put_in_force(accepted, now_us);
}

static char *write_list(char *end, const double *numbers, int count) {
    for (int at = 0; at < count; at++) end += sprintf(end, "%c%.7g", at ? ',' : '[', numbers[at]);
    return end + sprintf(end, "]");
}

static char *write_action(char *end) {
#ifdef OUTPUTS
    end = write_list(end + sprintf(end, ",\"u\":"), in_force.values, OUTPUTS);
    for (int at = 0; at < OUTPUTS; at++) {
        const struct output *one = &outputs[at];
        double declared[] = {one->low, one->high, one->safe, one->slew_per_s};
        end = write_list(end + sprintf(end, at ? "," : ",\"out\":["), declared, isfinite(one->slew_per_s) ? 4 : 3);
    }
    return end + sprintf(end, "]");
#else
    return end + sprintf(end, ",\"a\":%d", (int)in_force.values[0]);
#endif
}

static void tick(struct mosquitto *client, micros now_us) {
    double readings[READINGS], reward = rig_measure(now_us, reset_asked, readings);
    if (pending.n >= 0 && now_us < pending.expires_us) apply(pending, now_us);
    char text[256 + 16 * READINGS + 80 * VALUES], *end = text;
    end += sprintf(end, "{\"v\":%d,\"boot\":%lld,\"n\":%lld,\"dt\":%lld,\"obs\":",
                   VERSION, boot, ++n, now_us - tick_us);
    end = write_action(write_list(end, readings, READINGS));
    if (!isnan(reward)) end += sprintf(end, ",\"r\":%g", reward);
    end += sprintf(end, ",\"ep\":%lld", episode);
    if (in_force.n >= 0) end += sprintf(end, ",\"cmd\":%lld", in_force.n);
    if (lag_us) end += sprintf(end, ",\"lag\":%lld", lag_us);
    if (round_trip_us >= 0) end += sprintf(end, ",\"rtt\":%lld", round_trip_us);
    *end++ = '}';
    if (!mosquitto_want_write(client)) /* an observation that has to queue is of no use */
        mosquitto_publish(client, NULL, observation_topic, (int)(end - text), text, 0, false);
    tick_us = now_us, lag_us = 0, round_trip_us = -1;
    pending = no_command, awaits_answer = true, reset_asked = false;
}

/* ---- MQTT ---- */

static void on_connect(struct mosquitto *client, void *unused, int refusal) {
    (void)unused;
    if (refusal) fprintf(stderr, "%s\n", mosquitto_connack_string(refusal));
    else mosquitto_subscribe(client, NULL, command_topic, 0);
}

static void on_message(struct mosquitto *client, void *unused, const struct mosquitto_message *received) {
    (void)client, (void)unused;
    cJSON *message = cJSON_ParseWithLength(received->payload, received->payloadlen);
    obey(message, clock_us());
    cJSON_Delete(message);
}

static void serve_socket(struct mosquitto *client, micros wait_us) {
    struct pollfd socket = {mosquitto_socket(client), POLLIN | (mosquitto_want_write(client) ? POLLOUT : 0), 0};
    struct timespec wait = {wait_us / 1000000, wait_us % 1000000 * 1000};
    ppoll(&socket, 1, &wait, NULL);
    if (socket.revents & ~POLLOUT) mosquitto_loop_read(client, 1);
    if (socket.revents & POLLOUT) mosquitto_loop_write(client, 1);
    mosquitto_loop_misc(client);
}

/* Each attempt takes the host's next address. A connection that does not block would only ever try the first. */
static void dial(struct mosquitto *client, const char *host, int port) {
    static unsigned attempts;
    struct addrinfo wanted = {.ai_socktype = SOCK_STREAM}, *all, *one;
    if (getaddrinfo(host, NULL, &wanted, &all)) return;
    unsigned count = 0;
    for (one = all; one; one = one->ai_next) count++;
    one = all;
    for (unsigned skip = attempts++ % count; skip; skip--) one = one->ai_next;
    char address[NI_MAXHOST];
    if (!getnameinfo(one->ai_addr, one->ai_addrlen, address, sizeof address, NULL, 0, NI_NUMERICHOST))
        mosquitto_connect_async(client, address, port, 5);
    freeaddrinfo(all);
}

static volatile sig_atomic_t ending;

static void on_signal(int number) { ending = number; }

int main(int argc, char **argv) {
    if (argc != 5 || !(atof(argv[4]) >= 1e-3 && atof(argv[4]) <= 1e5)) {
        fprintf(stderr, "usage: %s HOST PORT PREFIX RATE_HZ\n", argv[0]);
        return 2;
    }
    snprintf(observation_topic, sizeof observation_topic, "%s/device/0/obs", argv[3]);
    snprintf(command_topic, sizeof command_topic, "%s/device/0/cmd", argv[3]);
    period_us = llround(1e6 / atof(argv[4]));
    unsigned int random_bits;
    if (getrandom(&random_bits, sizeof random_bits, 0) < 0) return 1;
    srand48(boot = random_bits >> 1);

    mosquitto_lib_init();
    struct mosquitto *client = mosquitto_new(NULL, true, NULL);
    mosquitto_username_pw_set(client, getenv("MQTT_USER"), getenv("MQTT_PASSWORD"));
    mosquitto_int_option(client, MOSQ_OPT_TCP_NODELAY, 1);
    mosquitto_connect_callback_set(client, on_connect);
    mosquitto_message_callback_set(client, on_message);

#ifdef OUTPUTS
    for (int at = 0; at < OUTPUTS; at++) no_command.values[at] = outputs[at].safe;
#else
    no_command.values[0] = SAFE_ACTION;
#endif
    in_force = pending = no_command;
    micros due_us = tick_us = clock_us(), connect_us = 0;
    rig_apply(in_force.values, tick_us);
    signal(SIGINT, on_signal), signal(SIGTERM, on_signal), signal(SIGHUP, on_signal);
    while (!ending) {
        micros now_us = clock_us();
        check_expiry(now_us);
        if (now_us >= due_us) {
            tick(client, now_us);
            due_us += period_us * (1 + (now_us - due_us) / period_us);
        }
        /* Looking up a host's name can block, so connect only while on the safe action. */
        if (mosquitto_socket(client) < 0 && in_force.n < 0 && now_us >= connect_us) {
            dial(client, argv[1], atoi(argv[2]));
            connect_us = now_us + 500000;
        }
        micros wake_us = in_force.n >= 0 && in_force.expires_us < due_us ? in_force.expires_us : due_us;
        micros wait_us = wake_us - clock_us();
        serve_socket(client, wait_us > 0 ? wait_us : 0);
    }
    rig_apply(no_command.values, clock_us()); /* an output keeps its level after the program has ended */
    return 0;
}

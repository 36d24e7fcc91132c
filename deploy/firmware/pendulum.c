/* An example device in C: docs/protocol.md on libmosquitto, with a simulated pendulum in place of hardware.
 *
 *   cc -O2 -o pendulum pendulum.c -lmosquitto -lcjson -lm
 *   ./pendulum HOST PORT PREFIX RATE_HZ
 *
 * For your own rig, replace the section "The rig". MQTT_USER and MQTT_PASSWORD in the environment log it in.
 */
#define _GNU_SOURCE
#include <cjson/cJSON.h>
#include <math.h>
#include <mosquitto.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <time.h>

typedef long long micros;

static micros period_us;

static micros clock_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

/* ---- The rig: a pendulum on a cart, on which one period of real time is 0.1 s ---- */

enum { ACTIONS = 3, SAFE_ACTION = 1 };

static double angle = M_PI, speed, force_n, noise_n;
static micros moved_us;

static double acceleration(double at, double turning) {
    const double mass = 2, length = 0.5, per_kg = 1 / (mass + 8), c = cos(at), s = sin(at);
    return (9.8 * s - per_kg * (mass * length * turning * turning * s + force_n + noise_n) * c) /
           (4 * length / 3 - per_kg * mass * length * c * c);
}

/* It moves in real time, as hardware would, so a late command or a late tick has its real effect. */
static void move(micros now_us) {
    double seconds = fmin(0.1 * (now_us - moved_us) / period_us, 100);
    int slices = 1 + (int)(seconds / 0.002);
    double h = seconds / slices;
    for (int slice = 0; slice < slices; slice++) {
        double middle_speed = speed + h / 2 * acceleration(angle, speed);
        double middle_angle = angle + h / 2 * speed;
        angle += h * middle_speed;
        speed += h * acceleration(middle_angle, middle_speed);
    }
    angle = remainder(angle, 2 * M_PI);
    moved_us = now_us;
}

static void rig_apply(int action, micros now_us) {
    move(now_us);
    force_n = 50.0 * (action - 1);
}

/* Returns the reward. */
static double rig_measure(micros now_us, bool reset, double readings[2]) {
    move(now_us);
    if (reset) angle = M_PI, speed = 0; /* a real rig takes time over this, and says "ready":false meanwhile */
    noise_n = 20 * drand48() - 10;
    readings[0] = angle;
    readings[1] = speed = fmax(-3 * M_PI, fmin(3 * M_PI, speed));
    return fabs(angle) < M_PI / 6;
}

/* ---- The protocol ---- */

typedef struct {
    long long n; /* the tick that it answered, or -1 for no command */
    int action;
    micros expires_us;
} command;

static const command NO_COMMAND = {-1, SAFE_ACTION, 0};

static command in_force, pending;
static long long boot, n = -1, episode;
static micros tick_us, lag_us, round_trip_us = -1;
static bool awaits_answer, reset_asked;
static char observation_topic[256], command_topic[256];

static void put_in_force(command next, micros now_us) {
    if (next.action != in_force.action) {
        rig_apply(next.action, now_us);
        lag_us = now_us > tick_us ? now_us - tick_us : 1;
    }
    in_force = next;
}

static void check_expiry(micros now_us) {
    if (in_force.n >= 0 && now_us >= in_force.expires_us) put_in_force(NO_COMMAND, now_us);
}

/* NaN if it is missing, which fails every comparison. */
static double number(const cJSON *message, const char *key) {
    return cJSON_GetNumberValue(cJSON_GetObjectItemCaseSensitive(message, key));
}

static bool flag(const cJSON *message, const char *key) {
    return cJSON_IsTrue(cJSON_GetObjectItemCaseSensitive(message, key));
}

static void obey(const cJSON *message, micros now_us) {
    if (number(message, "v") != 1) return;
    if (flag(message, "stop")) {
        awaits_answer = false;
        pending = NO_COMMAND;
        put_in_force(NO_COMMAND, now_us);
        return;
    }
    double action = number(message, "a"), ttl_us = 1000 * number(message, "ttl");
    if (!awaits_answer || number(message, "boot") != boot || number(message, "n") != n) return;
    if (!(action >= 0 && action < ACTIONS && now_us - tick_us < ttl_us && ttl_us < 1e15)) return;
    awaits_answer = false;
    round_trip_us = now_us - tick_us;
    if (flag(message, "reset")) episode++, reset_asked = true;
    command accepted = {n, (int)action, tick_us + (micros)ttl_us};
    if (flag(message, "next")) pending = accepted;
    else put_in_force(accepted, now_us);
}

static void tick(struct mosquitto *client, micros now_us) {
    double readings[2], reward = rig_measure(now_us, reset_asked, readings);
    if (pending.n >= 0 && now_us < pending.expires_us) {
        rig_apply(pending.action, now_us);
        in_force = pending;
    }
    char text[256], *end = text;
    end += sprintf(end, "{\"v\":1,\"boot\":%lld,\"n\":%lld,\"dt\":%lld,\"obs\":[%.7g,%.7g],\"a\":%d,\"r\":%g,\"ep\":%lld",
                   boot, ++n, now_us - tick_us, readings[0], readings[1], in_force.action, reward, episode);
    if (in_force.n >= 0) end += sprintf(end, ",\"cmd\":%lld", in_force.n);
    if (lag_us) end += sprintf(end, ",\"lag\":%lld", lag_us);
    if (round_trip_us >= 0) end += sprintf(end, ",\"rtt\":%lld", round_trip_us);
    *end++ = '}';
    if (!mosquitto_want_write(client)) /* an observation that has to queue is of no use */
        mosquitto_publish(client, NULL, observation_topic, (int)(end - text), text, 0, false);
    tick_us = now_us, lag_us = 0, round_trip_us = -1;
    pending = NO_COMMAND, awaits_answer = true, reset_asked = false;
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

    in_force = pending = NO_COMMAND;
    micros due_us = tick_us = moved_us = clock_us(), connect_us = 0;
    rig_apply(SAFE_ACTION, tick_us);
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
            mosquitto_connect_async(client, argv[1], atoi(argv[2]), 5);
            connect_us = now_us + 500000;
        }
        micros wake_us = in_force.n >= 0 && in_force.expires_us < due_us ? in_force.expires_us : due_us;
        micros wait_us = wake_us - clock_us();
        serve_socket(client, wait_us > 0 ? wait_us : 0);
    }
    rig_apply(SAFE_ACTION, clock_us()); /* an output keeps its level after the program has ended */
    return 0;
}

/* An example device in C, with named actions: a simulated pendulum on a cart, on which one period is 0.1 s.
 *
 *   cc -O2 -o pendulum pendulum.c -lmosquitto -lcjson -lm
 *   ./pendulum HOST PORT PREFIX RATE_HZ
 *
 * For your own rig, replace this file and keep device.h.
 */
#define READINGS 2
#define ACTIONS 3
#define SAFE_ACTION 1
#include "device.h"

static double angle = M_PI, speed, force_n, noise_n;
static micros moved_us;

static double acceleration(double at, double turning) {
    const double mass = 2, length = 0.5, per_kg = 1 / (mass + 8), c = cos(at), s = sin(at);
    return (9.8 * s - per_kg * (mass * length * turning * turning * s + force_n + noise_n) * c) /
           (4 * length / 3 - per_kg * mass * length * c * c);
}

/* It moves in real time, as hardware would, so a late command or a late tick has its real effect. */
static void move(micros now_us) {
    double seconds = !moved_us ? 0 : fmin(0.1 * (now_us - moved_us) / period_us, 100);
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

static void rig_apply(double action[1], micros now_us) {
    move(now_us);
    force_n = 50.0 * (action[0] - 1);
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

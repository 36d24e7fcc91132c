/* The least that a controller can do: answer each observation with one fixed action.
 *
 *   ./echo PORT PREFIX
 */
#include <mosquitto.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

static char observation_topic[256], command_topic[256], command[128];
static int length;

static void on_connect(struct mosquitto *client, void *unused, int refusal) {
    (void)unused;
    if (!refusal) mosquitto_subscribe(client, NULL, observation_topic, 0);
}

static void on_message(struct mosquitto *client, void *unused, const struct mosquitto_message *received) {
    (void)client, (void)unused;
    long long boot, n;
    if (sscanf(received->payload, "{\"v\":1,\"boot\":%lld,\"n\":%lld", &boot, &n) == 2)
        length = sprintf(command, "{\"v\":1,\"boot\":%lld,\"n\":%lld,\"a\":1,\"ttl\":30}", boot, n);
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    snprintf(observation_topic, sizeof observation_topic, "%s/device/0/obs", argv[2]);
    snprintf(command_topic, sizeof command_topic, "%s/device/0/cmd", argv[2]);
    mosquitto_lib_init();
    struct mosquitto *client = mosquitto_new(NULL, true, NULL);
    mosquitto_int_option(client, MOSQ_OPT_TCP_NODELAY, 1);
    mosquitto_connect_callback_set(client, on_connect);
    mosquitto_message_callback_set(client, on_message);
    if (mosquitto_connect(client, "127.0.0.1", atoi(argv[1]), 0)) return 1;
    struct pollfd socket = {mosquitto_socket(client), POLLIN, 0};
    while (poll(&socket, 1, -1) > 0 && !mosquitto_loop_read(client, 1)) {
        /* From a callback, a message would only be queued. */
        if (length) mosquitto_publish(client, NULL, command_topic, length, command, 0, false);
        length = 0;
        if (mosquitto_want_write(client)) mosquitto_loop_write(client, 1);
    }
    return 1;
}

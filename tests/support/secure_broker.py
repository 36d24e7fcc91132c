"""A broker with the shipped TLS settings, passwords and ACL."""

import re
import subprocess
from pathlib import Path

from rtpace.transport.mqtt import Broker, Link

SHIPPED = Path(__file__).parents[2] / "deploy/mosquitto"


def password_of(user):
    return f"s3cret/{user}"


def link_as(deployment, user, subscriptions=(), on_message=None):
    broker = Broker(
        "127.0.0.1", deployment.broker.port, user, password_of(user), True, str(deployment.folder / "ca.crt")
    )
    return Link(broker, f"{user}{len(subscriptions)}", subscriptions, on_message)


def secure(deployment, program, with_certificates=False):
    """Restart the broker with the shipped settings, and the files that they name."""
    folder, broker = deployment.folder, deployment.broker
    # The CA states no key usage, like that of mosquitto's manual, which Python refuses by default from 3.13.
    for name in ("ca", "broker", "operator"):
        command = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
        command += f" -keyout {name}.key -out {name}.crt"
        if name != "ca":
            command += " -CA ca.crt -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        subprocess.run([program("openssl"), *command.split()], cwd=folder, check=True, capture_output=True)
    (folder / "passwords").write_text("".join(f"{user}:{password_of(user)}\n" for user in USERS))
    subprocess.run([program("mosquitto_passwd"), "-U", folder / "passwords"], check=True, capture_output=True)
    (folder / "acl").write_text((SHIPPED / "acl").read_text())
    readable = r"/etc/mosquitto/(certs/|ca_certificates/|rtpace\.)(?=[\w.]+$)"  # what AppArmor allows
    for line in re.sub(readable, f"{folder}/", (SHIPPED / "tls.conf").read_text(), flags=re.MULTILINE).splitlines():
        name, _, value = (line.removeprefix("#") if with_certificates else line).partition(" ")
        if name.isidentifier() and name != "listener":
            broker.settings[name] = value
    broker.stop()
    broker.start()
    return lambda user: ("--broker", f"mqtts://{user}@127.0.0.1:{broker.port}", *TRUST)


USERS = (
    "controller",
    "learner",
    "operator",
    "panel",
    "device0",
    "homeassistant",
    "plug",
    "shelly",
    "zigbee2mqtt",
    "esphome",
)
TRUST = ("--set", "mqtt.ca_file=ca.crt")

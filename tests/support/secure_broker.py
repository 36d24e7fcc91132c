"""A broker with the shipped TLS settings, passwords and ACL."""

import subprocess
from pathlib import Path

SHIPPED = Path(__file__).parents[2] / "deploy/mosquitto"


def password_of(user):
    return f"s3cret/{user}"


def secure(deployment, program, with_certificates=False):
    """Restart the broker with the shipped settings, and the files that they name."""
    folder, broker = deployment.folder, deployment.broker
    for name in ("ca", "broker", "operator"):
        command = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
        command += f" -keyout {name}.key -out {name}.crt"
        if name != "ca":
            command += " -CA ca.crt -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        else:
            command += " -addext keyUsage=keyCertSign"
        subprocess.run([program("openssl"), *command.split()], cwd=folder, check=True, capture_output=True)
    (folder / "passwords").write_text("".join(f"{user}:{password_of(user)}\n" for user in USERS))
    subprocess.run([program("mosquitto_passwd"), "-U", folder / "passwords"], check=True, capture_output=True)
    (folder / "acl").write_text((SHIPPED / "acl").read_text())
    for line in (SHIPPED / "tls.conf").read_text().replace("/etc/mosquitto/rtpace", str(folder)).splitlines():
        name, _, value = (line.removeprefix("#") if with_certificates else line).partition(" ")
        if name.isidentifier() and name != "listener":
            broker.settings[name] = value
    broker.stop()
    broker.start()
    return lambda user: ("--broker", f"mqtts://{user}@127.0.0.1:{broker.port}", *TRUST)


USERS = ("controller", "learner", "operator", "panel", "device0")
TRUST = ("--set", "mqtt.ca_file=ca.crt")

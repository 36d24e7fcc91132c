"""The shipped broker configuration: TLS, certificates, passwords and the ACL."""

import asyncio
import contextlib

import pytest
from support.commands import refusal, succeed
from support.secure_broker import USERS, link_as, password_of, secure

pytestmark = pytest.mark.slow


def test_each_role_works_under_the_acl_and_no_password_is_written_down(deployment, program, monkeypatch):
    login = secure(deployment, program)
    (deployment.folder / "secret").write_text(password_of("learner") + "\r\n", "utf-8-sig")
    deployment.start("learner", *login("learner"), "--set", "mqtt.password_file=secret")
    environment = {"RTPACE_BROKER_PASSWORD": password_of("controller")}
    deployment.start("controller", *login("controller"), environment=environment)
    deployment.wait_for_steps("learner")
    deployment.stop("controller")
    deployment.start("controller-new", *login("controller"), environment=environment)
    deployment.wait_for_steps("controller-new")
    monkeypatch.setenv("RTPACE_BROKER_PASSWORD", password_of("operator"))
    assert "stopped" in succeed("stop", deployment.plant, *login("operator"))
    assert "refused the user name or password" in refusal("status", deployment.plant, *login("learner"), status=1)
    assert "not trusted" in refusal("status", deployment.plant, *login("operator")[:2], status=1)
    deployment.stop("controller-new", "learner")

    assert deployment.check_learned_once("controller-new").steps["snapshot"][-1] > 0
    for file in [*deployment.folder.glob("*/*"), *deployment.folder.glob("*.log")]:
        assert file.is_dir() or b"s3cret" not in file.read_bytes(), file


def test_a_client_certificate_stands_in_for_a_password(deployment, program, timeouts):
    timeouts(answer_s=0.2)
    login = secure(deployment, program, with_certificates=True)("anyone")
    certificate = ("--set", "mqtt.certificate_file=operator.crt", "--set", "mqtt.key_file=operator.key")
    assert "no controller or learner is heard" in refusal("status", deployment.plant, *login, *certificate, status=1)
    assert "client certificate" in refusal("status", deployment.plant, *login, status=1)


WRITERS = {
    "rtpace/rig/device/0/obs": "device0",
    "rtpace/rig/device/1/obs": "",
    "rtpace/rig/device/0/cmd": "controller",
    "rtpace/rig/samples/a": "controller",
    "rtpace/rig/learner/0/out/a": "learner",
    "rtpace/rig/learner/0/answer/a/b": "learner",
    "rtpace/rig/status/controller": "controller",
    "rtpace/rig/status/learner": "learner",
    "rtpace/rig/orders": "operator",
    "rtpace/rig/holds/all": "controller operator",
    "rtpace/rig/holds/0": "controller",
    "rtpace/rig/set/all": "operator panel",
    "rtpace/rig/home/order/run": "homeassistant",
    "rtpace/rig/home/availability": "controller",
    "homeassistant/sensor/rtpace/a/config": "controller homeassistant zigbee2mqtt",
    "homeassistant/sensor/esphome/a/config": "esphome zigbee2mqtt",
    "homeassistant/status": "homeassistant",
    "cmnd/plug/POWER": "controller",
    "stat/plug/RESULT": "plug",
    "tele/plug/LWT": "plug",
    "shelly/rpc": "controller shelly",
    "shelly/rtpace-switch-0/rpc": "shelly",
    "zigbee2mqtt/valve/set": "controller zigbee2mqtt",
    "zigbee2mqtt/valve/left/get": "controller zigbee2mqtt",
    "zigbee2mqtt/hall": "zigbee2mqtt",
    "zigbee2mqtt/door/set": "zigbee2mqtt",
    "esphome/switch/relay/command": "controller esphome",
    "esphome/switch/relay/state": "esphome",
}


async def test_a_user_can_publish_only_its_own_topics_and_the_controller_hears_its_devices(deployment, program):
    secure(deployment, program)
    heard = {"operator": set(), "controller": set(), "plug": set()}

    async with asyncio.timeout(60), contextlib.AsyncExitStack() as stack:
        for user, messages in heard.items():
            link = link_as(deployment, user, ["#"], lambda *message, to=messages: to.add(message[:2]))
            await stack.enter_async_context(link)
        for user in USERS:
            async with link_as(deployment, user) as sender:
                for topic in WRITERS:
                    sender.send(topic, user.encode())
        wanted = {(topic, user.encode()) for topic, users in WRITERS.items() for user in users.split()}
        while (
            not wanted <= heard["operator"] | heard["plug"]
            or ("esphome/switch/relay/state", b"esphome") not in heard["controller"]
        ):
            await asyncio.sleep(0.01)
    assert heard["operator"] | heard["plug"] == wanted
    assert {topic for topic, _ in heard["controller"]} >= {
        t for t in WRITERS if not t.startswith(("rtpace", "home", "cmnd"))
    }


@pytest.mark.parametrize(
    ("url", "setting", "complaint"),
    [
        ("mqtt://u@127.0.0.1", "mqtt.ca_file=ca.crt", "must start with mqtts://"),
        ("mqtts://u@127.0.0.1", "mqtt.ca_file=missing.crt", "cannot load the broker's TLS files"),
        ("mqtts://u@127.0.0.1", "mqtt.key_file=key", "needs mqtt.certificate_file"),
        ("mqtt://127.0.0.1", "mqtt.password_file=secret", "needs a user"),
        ("mqtt://u@127.0.0.1", "mqtt.password_file=missing", "cannot read mqtt.password_file"),
        ("mqtt://u@127.0.0.1", "mqtt.password_file=/dev/null", "is empty"),
        ("mqtt://127.0.0.1", "mqtt.topic=rtpace/#", "mqtt.topic"),
        ("mqtt://127.0.0.1", "mqtt.home_assistant=home/#", "mqtt.home_assistant"),
        ("ws://127.0.0.1", "mqtt.alpn=mqtt", "mqtt.alpn is set"),
    ],
)
def test_a_wrong_setting_is_named_before_anything_is_sent(url, setting, complaint):
    assert complaint in refusal("status", "chain", "--broker", url, "--set", setting)

"""The shipped broker configuration: TLS, certificates, passwords and the ACL."""

import asyncio

import pytest
from support.commands import refusal, succeed
from support.secure_broker import password_of, secure

from rtpace.transport.mqtt import Broker, Link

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


@pytest.mark.parametrize(
    ("user", "allowed"),
    [
        ("device0", ["device/0/obs"]),
        ("controller", ["device/0/cmd", "samples/a", "status/controller", "holds/all", "holds/0"]),
        ("learner", ["learner/0/out/a", "learner/0/answer/a/b", "status/learner"]),
        ("operator", ["orders", "holds/all", "set/all"]),
        ("panel", ["set/all"]),
    ],
)
async def test_a_user_can_publish_only_its_own_topics(deployment, program, user, allowed):
    secure(deployment, program)
    topics = ["device/0/obs", "device/1/obs", "device/0/cmd", "samples/a", "learner/0/out/a", "learner/0/answer/a/b"]
    topics += ["status/controller", "status/learner", "orders", "holds/all", "holds/0", "set/all"]
    heard = asyncio.Queue()

    def link(user, *subscriptions):
        broker = Broker(
            "127.0.0.1", deployment.broker.port, user, password_of(user), True, str(deployment.folder / "ca.crt")
        )
        return Link(broker, f"{user}{len(subscriptions)}", subscriptions, lambda *message: heard.put_nowait(message))

    async with asyncio.timeout(60), link("operator", "rtpace/#"), link(user) as sender:
        for topic in topics:
            sender.send(f"rtpace/rig/{topic}", b"")
        sender.send(f"rtpace/rig/{allowed[0]}", b"last")
        arrived = []
        while not (message := await heard.get())[1]:
            arrived.append(message[0].removeprefix("rtpace/rig/"))
    assert arrived == allowed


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
    ],
)
def test_a_wrong_setting_is_named_before_anything_is_sent(url, setting, complaint):
    assert complaint in refusal("status", "chain", "--broker", url, "--set", setting)

"""What a status says of the present, and the alarms that follow from statuses."""

import pytest

from rtpace.runtime.operator.alarms import alarms_of
from rtpace.runtime.operator.status import Status
from rtpace.runtime.plants.present import Actor, PlantNow
from rtpace.transport.liveness import Liveness
from rtpace.transport.tempo import Tempo


def status(role="controller", **fields):
    usual = {"process": "a", "where": "here", "claims": [0] * (role == "controller"), "holding": True, "started": 0}
    usual |= {"terms": {}, "last_order": "", "state": "running", "phase": "exploring", "period_s": 300}
    return Status(role=role, **usual | {"figures": {}, "faults": {}, "plants": {}} | fields)


def plant(**fields):
    return [(status(now=[PlantNow(0, Actor.SAFE, "", **fields)]), 0)]


@pytest.mark.parametrize(
    ("heard", "kinds"),
    [
        ([(status(), 4), (status("learner"), 4)], []),
        ([(status(hold="paused"), 0)], []),
        ([], ["controller silent"]),
        ([(status("learner"), 0)], ["controller silent"]),
        ([(status(), 4.5), (status("learner"), 0)], ["controller silent"]),
        ([(status(period_s=0.01), 3.5)], ["controller silent"]),
        ([(status(), 9), (status("learner"), 9)], ["controller silent", "learner silent"]),
        ([(status(), 99), (status(outcome="failed"), 9), (status(), 0)], []),
        ([(status(claims=[1]), 99), (status(), 0)], ["controller silent"]),
        ([(status(outcome="failed"), 99), (status(outcome="ended"), 9)], ["run ended"]),
        ([(status(outcome="ended"), 99), (status(outcome="failed", holding=False), 9)], ["run failed"]),
        ([(status(), 0), (status(claims=[0, 1], outcome="failed", holding=False), 9)], []),
        ([(status(outcome="failed", hold="stopped"), 0)], ["run failed"]),
        ([(status(), 0), (status("learner", outcome="failed", holding=False), 0)], []),
        ([(status(figures={"learner_heard": 0}), 0)], ["learner silent"]),
        ([(status(figures={"learner_heard": 0}), 0), (status("learner"), 9)], ["learner silent"]),
        ([(status(is_frozen=True, hold="stopped"), 0)], ["controller frozen", "stopped"]),
        (plant(is_silent=True, has_bad_reading=True), ["device silent"]),
        (plant(has_bad_reading=True, tripped=["hot"], latched=["hot"]), ["limit tripped", "bad reading"]),
        (plant(violated=["speed"]), ["past a fallback limit"]),
    ],
)
def test_each_trouble_is_one_alarm(heard, kinds):
    assert [alarm.kind for alarm in alarms_of(heard)] == kinds


def test_idle_daemons_of_a_slow_plant_send_under_one_packet_a_second_with_their_pings():
    tempo, hour_s = Tempo(300), 3600

    def pings(speaks, hears):
        liveness, count = Liveness(0, tempo.ping_after_s), 0
        for second in range(1, hour_s):
            now_ns = second * 10**9
            if second % 4 == 0:
                liveness.sent_bytes += speaks
                liveness.heard_ns = now_ns if hears else liveness.heard_ns
            liveness.check(now_ns, 0)
            assert not liveness.is_dead
            if liveness.wants_ping(now_ns):
                liveness.pinged(now_ns)
                liveness.answered()
                liveness.heard_ns, count = now_ns + 1, count + 1
        return count

    statuses, uplink, learner, devices = pings(1, 1), pings(0, 1), pings(1, 0), pings(0, 0)
    assert min(uplink, devices) >= hour_s / Liveness(0, tempo.ping_after_s).keepalive_s
    assert 3 / tempo.beat_s + (2 * statuses + uplink + learner + devices) / hour_s < 1

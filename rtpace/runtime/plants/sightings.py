"""What was last heard from a device and sent to it, for the status."""

import itertools

from rtpace.core.actions import Action
from rtpace.core.safety import CONTROLLING, Ground
from rtpace.core.spec import PlantSpec
from rtpace.device.adapter import Command, Present, Report, SafeCommand
from rtpace.device.supervision.supervisor import Supervisor
from rtpace.host.timeouts import Clock
from rtpace.runtime.plants.present import Actor, PlantNow, actor_of, dated, dated_action, violated

SILENT_AFTER_PERIODS = 1.5
LEAST_SILENCE_S = 2.0


class Sightings:
    def __init__(self, supervisor: Supervisor, clock_ns: Clock) -> None:
        self._supervisor = supervisor
        self._clock_ns = clock_ns
        self._heard_ns = clock_ns()
        self._report: tuple[Report, int] | None = None
        self._command: tuple[Action, int] | None = None

    def hear(self, report: Report | None) -> None:
        """None is a bad message, which shows at least that the device is there."""
        self._heard_ns = self._clock_ns()
        self._report = (report, self._heard_ns) if report else self._report

    def send(self, command: Command | SafeCommand) -> None:
        action = command.action if isinstance(command, Command) else self._supervisor.rig.safe_action
        self._command = action, self._clock_ns()

    def now(self, spec: PlantSpec, present: Present | None = None) -> PlantNow:
        supervisor, now_ns = self._supervisor, self._clock_ns()
        rig, controller, heard_s = supervisor.rig, supervisor.controller, (now_ns - self._heard_ns) / 1e9
        actor, why = (Actor.DEVICE, "it is only shadowed") if rig.shadow else actor_of(controller)
        is_late = heard_s > max(SILENT_AFTER_PERIODS * rig.period_s, LEAST_SILENCE_S)
        readings, outputs, commands = [], [], []
        why = why or supervisor.activity
        if present:
            readings = dated(rig.signals, present.signals, present.signal_ages_s)
            outputs = dated(rig.actions, present.outputs, present.output_ages_s)
            why = ": ".join(filter(None, (why.removeprefix("safe: "), present.remark)))
            is_late |= present.is_silent
            if controller.ground in CONTROLLING and present.remark:
                why = present.remark
        elif self._report:
            report, age_s = self._report[0], (now_ns - self._report[1]) / 1e9
            readings = dated(rig.signals, report.signals, itertools.repeat(age_s))
            outputs = dated_action(spec, rig.actions, report.action, age_s)
        if self._command:
            commands = dated_action(spec, rig.actions, self._command[0], (now_ns - self._command[1]) / 1e9)
        return PlantNow(
            *(controller.plant, actor, f"{why:.200}"),
            heard_s=round(heard_s, 3),
            is_silent=is_late and not controller.finished,
            has_bad_reading=controller.ground is Ground.FAULT,
            tripped=[limit.name for limit in supervisor.arbiter.tripped],
            latched=sorted(supervisor.arbiter.latched),
            violated=violated(controller, spec, supervisor.arbiter.values),
            readings=readings,
            outputs=outputs,
            commands=commands,
        )

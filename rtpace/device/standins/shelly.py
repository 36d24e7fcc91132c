"""Shelly Gen2: a plug or a dimmer, with a probe on its add-on, or else an H&T. None has discovery messages."""

import math
from typing import Any

from rtpace.device.adapter import Message
from rtpace.device.standins.base import Output, StandIn, is_number, table_in

_INITIAL_STATES = ("off", "on", "restore_last", "match_input")


class _RpcError(Exception):
    """Its arguments are a code and a message."""


class Shelly(StandIn):
    report_change_k = 0.5
    status_ntf = False
    """Whether it publishes each component's whole status, as well as its events."""

    def __init__(self, topic: str, output: Output = "switch", has_thermometer: bool = False) -> None:
        super().__init__(topic, output, has_thermometer)
        self._kind = "light" if output == "dimmer" else "switch"
        self._probe = 100 if output else 0
        self.topics = [f"{topic}/rpc", f"{topic}/command/{self._kind}:0"]
        self.will = Message(f"{topic}/online", b"false", True)
        self.report_every_s = math.inf if output else 7200.0
        self.config: dict[str, Any] = {"id": 0, "name": None, "initial_state": "restore_last"}
        self.config |= {"auto_on": False, "auto_on_delay": 60.0, "auto_off": False, "auto_off_delay": 60.0}
        self._source, self._timer_from_s = "init", 0.0

    def _greet(self) -> None:
        self._send(self.will.topic, "true", True)
        self._notify("mqtt", {"connected": True}, {"connected": True})
        if self.output and self.status_ntf:
            self._send(f"{self.topic}/status/{self._kind}:0", self._status())
        self._report()

    def _report(self) -> None:
        if self.has_thermometer:
            self._notify(f"temperature:{self._probe}", self._temperature(), self._temperature())

    def _obey(self, topic: str, text: str) -> None:
        if not topic.endswith("/rpc"):
            word, _, seconds = text.partition(",")
            if word == "status_update":
                self._send(f"{self.topic}/status/{self._kind}:0", self._status())
            elif self.output == "switch" and word in ("on", "off", "toggle"):
                after_s = int(seconds[:9]) if seconds.isdecimal() else None
                self._switch(not self.is_on if word == "toggle" else word == "on", "MQTT", after_s)
            return
        request = table_in(text)
        params, source = request.get("params"), request.get("src")
        answer: dict[str, Any]
        try:
            answer = {"result": self._call(str(request.get("method")), params if isinstance(params, dict) else {})}
        except _RpcError as error:
            answer = {"error": dict(zip(("code", "message"), error.args, strict=True))}
        if isinstance(source, str) and source.isprintable() and len(source) < 256 and not {"#", "+"} & set(source):
            self._send(f"{source}/rpc", {"id": request.get("id"), "src": self.topic, "dst": source} | answer)

    def _call(self, method: str, params: dict[str, Any]) -> Any:
        component, _, verb = method.lower().partition(".")
        system = {"mac": self.mac, "uptime": int(self._now_s - self._booted_s)}
        if verb == "getstatus" and component in ("sys", "shelly"):
            whole = {f"{self._kind}:0": self._status()} if self.output else {}
            whole |= {f"temperature:{self._probe}": self._temperature()} if self.has_thermometer else {}
            return system if component == "sys" else whole | {"sys": system}
        is_probe = self.has_thermometer and (component, verb) == ("temperature", "getstatus")
        if not (is_probe or (self.output and component == self._kind)):
            raise _RpcError(404, f"No handler for {method}")
        if params.get("id") != (self._probe if is_probe else 0):
            raise _RpcError(-105, f"Argument 'id', value {params.get('id')} not found!")
        if verb == "getstatus":
            return self._temperature() if is_probe else self._status()
        if verb == "getconfig":
            return self.config
        if verb == "setconfig":
            return self._configure(params.get("config"))
        if verb in ("set", "toggle"):
            return self._set({"on": not self.is_on} if verb == "toggle" else params)
        raise _RpcError(404, f"No handler for {method}")

    def _configure(self, config: Any) -> dict[str, bool]:
        """A new auto-off counts from the next command."""
        if not isinstance(config, dict):
            raise _RpcError(-103, "Missing required argument 'config'!")
        new = self.config | {key: config[key] for key in config if key in self.config}
        delays = new["auto_on_delay"], new["auto_off_delay"]
        if new["initial_state"] not in _INITIAL_STATES or not all(is_number(one) and one >= 0.01 for one in delays):
            raise _RpcError(-103, "Invalid argument 'config'!")
        self.config = new
        return {"restart_required": False}

    def _set(self, params: dict[str, Any]) -> dict[str, bool] | None:
        was_on, is_light = self.is_on, self.output == "dimmer"
        percent, after_s = params.get("brightness") if is_light else None, params.get("toggle_after")
        is_on = params.get("on", None if percent is None else was_on)  # a level alone does not switch it on
        if not isinstance(is_on, bool):
            raise _RpcError(-103, "Missing required argument 'on'!")
        for value, most in ((percent, 100), (after_s, math.inf)):
            if value is not None and not (is_number(value) and 0 <= value <= most):
                raise _RpcError(-103, "Invalid argument!")
        self._switch(is_on, "MQTT", after_s, percent)
        return None if is_light else {"was_on": was_on}

    def _switch(self, is_on: bool, source: str, after_s: float | None = None, percent: float | None = None) -> None:
        """The timer flips the output, whichever way that is. An event has only what changed."""
        before, auto = self._status(), "auto_off" if is_on else "auto_on"
        self._source = self._source if is_on == self.is_on else source
        self.is_on, self._timer_from_s = is_on, self._now_s
        self.brightness = self.brightness if percent is None else round(percent) / 100
        self._flips_s = self._now_s + (after_s or (self.config[f"{auto}_delay"] if self.config[auto] else math.inf))
        status = self._status()
        if changes := {key: status.get(key) for key in before | status if status.get(key) != before.get(key)}:
            self._notify(f"{self._kind}:0", {"id": 0} | changes, status)

    def _on_timer(self) -> None:
        self._switch(not self.is_on, "timer")

    def _start(self, is_power_cut: bool) -> None:
        initial = self.config["initial_state"]
        self._switch(self.is_on if initial == "restore_last" else initial == "on", "init")
        self._source, self._outbox = "init", []

    def _notify(self, component: str, changes: dict[str, Any], status: dict[str, Any]) -> None:
        params = {"ts": round(self._now_s, 2), component: changes}
        event = {"src": self.topic, "dst": f"{self.topic}/events", "method": "NotifyStatus", "params": params}
        self._send(f"{self.topic}/events/rpc", event)
        if self.status_ntf:
            self._send(f"{self.topic}/status/{component}", status)

    def _status(self) -> dict[str, Any]:
        status = {"id": 0, "source": self._source, "output": self.is_on, "temperature": {"tC": 41.3, "tF": 106.3}}
        if self.output == "dimmer":
            status["brightness"] = round(100 * self.brightness)
        if self._flips_s < math.inf:
            status["timer_started_at"] = round(self._timer_from_s, 2)
            status["timer_duration"] = round(self._flips_s - self._timer_from_s, 2)
        return status

    def _temperature(self) -> dict[str, Any]:
        if self.celsius is None:
            return {"id": self._probe, "tC": None, "tF": None, "errors": ["read"]}
        return {"id": self._probe, "tC": round(self.celsius, 1), "tF": round(1.8 * self.celsius + 32, 1)}

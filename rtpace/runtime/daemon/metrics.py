"""A process's status as Prometheus metrics."""

import contextlib
from collections.abc import Callable, Iterator
from urllib.parse import urlsplit

from rtpace.core.errors import InputError
from rtpace.runtime.operator.status import Status

_COUNTERS = {"steps", "episodes", "missed_ticks", "unrecorded_steps", "samples", "delay_steps", "refused_units"}
_COUNTERS |= {"fallback_steps", "violations", "discarded_steps", "expired_steps"}


@contextlib.contextmanager
def metrics_server(address: str, latest: Callable[[], Status]) -> Iterator[None]:
    """`address` is PORT, on loopback, or HOST:PORT. `latest` is called on the server's threads."""
    try:
        from prometheus_client import CollectorRegistry, Metric, start_http_server
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
        from prometheus_client.registry import Collector
    except ImportError:
        raise InputError("--metrics needs an extra: pip install 'rtpace[metrics]'") from None

    class StatusCollector(Collector):
        def collect(self) -> Iterator[Metric]:
            status = latest()
            state = GaugeMetricFamily("rtpace_state", "Always 1", labels=["role", "state", "phase"])
            state.add_metric([status.role, status.state, status.phase], 1)
            yield state
            for name, value in status.figures.items():
                if name == "journal_id":
                    continue
                family = CounterMetricFamily if name in _COUNTERS else GaugeMetricFamily
                yield family(f"rtpace_{name}", name.replace("_", " "), value)
            faults = CounterMetricFamily("rtpace_faults", "faults, by kind", labels=["kind"])
            for kind, count in status.faults.items():
                faults.add_metric([kind], count)
            yield faults
            plants = GaugeMetricFamily("rtpace_plant", "each plant's figures", labels=["plant", "figure"])
            for plant, figures in status.plants.items():
                for name, figure in figures.items():
                    if not isinstance(figure, str):
                        plants.add_metric([str(plant), name], figure)
            yield plants
            for side in ("reading", "set_point") if status.loops else ():
                loops = GaugeMetricFamily(f"rtpace_{side}", "of each tracked reading", labels=["plant", "name"])
                for loop in status.loops:
                    if (known := getattr(loop, side)) is not None:
                        loops.add_metric([str(loop.plant), loop.name], known)
                yield loops

    registry = CollectorRegistry()
    registry.register(StatusCollector())
    try:
        parts = urlsplit(f"//{address if ':' in address else f':{address}'}")
        if not parts.port:
            raise ValueError
        server, _ = start_http_server(parts.port, parts.hostname or "127.0.0.1", registry)
    except ValueError:
        raise InputError(f"--metrics takes PORT or HOST:PORT, not {address!r}") from None
    except OSError as error:
        raise InputError(f"cannot serve metrics on {address}: {error.strerror}") from None
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()

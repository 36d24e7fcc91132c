"""Which declared limit, if any, has taken the rig away from the policy."""

from collections.abc import Iterable

from rtpace.core.device.rig import Limit, Rig


class Guard:
    def __init__(self, rig: Rig, latched: Iterable[str] = ()) -> None:
        self._rig = rig
        self.acting: list[Limit] = []
        """Limits that were hit and are not yet cleared by their margin, in the order of the configuration."""
        self.latched = {limit.name for limit in rig.limits if not limit.rearms} & set(latched)
        """Limits that were hit and wait for an operator."""

    def update(self, values: list[float]) -> list[Limit]:
        """Returns the limits that these observations newly hit."""
        before = self.acting
        self.acting = [
            limit
            for limit in self._rig.limits
            if limit.is_hit(values) or (limit in before and not limit.is_clear(values))
        ]
        self.latched.update(limit.name for limit in self.acting if not limit.rearms)
        return [limit for limit in self.acting if limit not in before]

    @property
    def action(self) -> int | None:
        """A limit's own action lasts only until it clears: "too cold: heat" must not heat until an operator comes."""
        if self.acting:
            return self.acting[0].action
        return self._rig.safe_action if self.latched else None

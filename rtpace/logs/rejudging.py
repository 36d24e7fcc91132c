"""A device's logged transitions under its present reward and limits, as they would be recorded live."""

from collections.abc import Iterable, Iterator

import numpy as np

from rtpace.config.rig import BadReportError, Rig
from rtpace.core.arrays import Records
from rtpace.core.spec import MAX_REWARD, accepted_rewards
from rtpace.device.adapter import Report
from rtpace.device.supervision.pairing import Drop, Situation, Transition, reward_of
from rtpace.logs.tables.block import Ledger

UNKNOWN_OUTCOME = "terminal under other limits, which hides how it would have gone"


def rejudged(batches: Iterable[Records], rig: Rig, ledger: Ledger) -> Iterator[Records]:
    for rows in batches:
        yield _rejudge(rows, rig, ledger)


def _rejudge(rows: Records, rig: Rig, ledger: Ledger) -> Records:
    if rig.reward is None and not rig.limits and not rows["terminated"].any():
        return rows
    logged, kept = rows["reward"].copy(), np.ones(len(rows), bool)
    began_beyond, hits = (
        np.array([any(limit.is_hit(values) for limit in rig.limits) for values in rows[name].tolist()], bool)
        for name in ("obs", "next_obs")
    )
    # Only a limit ends a device that never terminates, and only a limit pays less than the range allows.
    was_hit = rows["terminated"] & ((logged < accepted_rewards(rig.reward_range)[0]) | (not rig.terminates))
    freed = was_hit & ~hits & ~began_beyond
    unknown = freed & (rig.reward is None or rig.terminates)
    for reason, dropped in ((str(Drop.BEYOND_LIMIT), began_beyond), (UNKNOWN_OUTCOME, unknown)):
        ledger.drop(reason, dropped.sum())
        kept &= ~dropped
    rows["terminated"] = hits | (rows["terminated"] & ~freed)
    rows["truncated"] = ~rows["terminated"] & (rows["truncated"] | freed)
    rows["reward"][hits] = rig.limit_reward
    for row in np.flatnonzero(kept & ~hits).tolist() if rig.reward else ():
        try:
            rows["reward"][row] = _reward(rows[row], rig)
        except BadReportError as error:
            ledger.bad_row(rows["line"][row], f": {error}")
            kept[row] = False
    is_told = kept & ~np.isnan(logged) & (logged > -MAX_REWARD)
    if (freed | (is_told & ~np.isclose(logged, rows["reward"], atol=0))).any():
        ledger.note("Its rewards are not those of this configuration's device.reward and limits, which replace them.")
    return rows[kept]


def _reward(row: Records, rig: Rig) -> float:
    if rig.at_next_tick and (pending := row["obs"][-1]) not in range(len(rig.actions)):
        raise BadReportError("unknown action", f"its pending action is {pending:g}, with {len(rig.actions)} actions")
    before, after, action = Situation(row["obs"], None), Situation(row["next_obs"], None), int(row["action"])
    return reward_of(rig, Transition(before, action, np.nan, after, False, False), Report(0, 0, 0, (), action))

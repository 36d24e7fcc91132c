"""Pairs the rows of a time series, but never across an episode's end, a gap or two plants."""

from collections.abc import Iterable, Iterator

import numpy as np

from rtpace.core.arrays import Flags, Floats, Ints, Records
from rtpace.logs.tables.actions import is_unknown
from rtpace.logs.tables.block import Ledger
from rtpace.logs.tables.rows import Target, fields_of, has, make_rows

EPISODE_END = "the last row of an episode"
SPOILERS = {"interrupted": "a signal became unavailable in the period", "mixed": "the action changed in mid-period"}
"""Flags that a row may have, which say that no transition starts at it."""


def paired(blocks: Iterable[Records], target: Target, ledger: Ledger) -> Iterator[Records]:
    """Transitions. Their `episode` changes wherever the chain of rows was broken."""
    pairer = _Pairer(target, ledger)
    for rows in blocks:
        if len(rows):
            yield pairer.pair(rows)
    pairer.finish()


class _Pairer:
    def __init__(self, target: Target, ledger: Ledger) -> None:
        self._target, self._ledger = target, ledger
        self._outcome_is_next = target.settings.outcome_row == "next"
        self._held: Records | None = None
        """Each plant's last row."""
        self._numbered = 0

    def pair(self, fresh: Records) -> Records:
        rows = make_rows({**fields_of(fresh), "crowded": False, "chain": np.int64(0), "stint": np.int64(0)})
        if self._held is not None:
            rows = np.concatenate([self._held, rows], dtype=rows.dtype)
        is_fresh = np.arange(len(rows)) >= len(rows) - len(fresh)
        if rows["plant"].any():
            by_plant = np.argsort(rows["plant"], kind="stable")
            rows, is_fresh = rows[by_plant], is_fresh[by_plant]
        same_plant = rows["plant"][:-1] == rows["plant"][1:]
        ended = ends(rows)
        linked = self._links(rows, same_plant, ended)
        self._number(rows["chain"], linked, is_fresh)
        self._number(rows["stint"], same_plant & ~ended, is_fresh)
        self._held = rows[np.append(~same_plant, True)]

        finals = np.flatnonzero(self._is_whole(rows) & is_fresh)
        before = np.concatenate([np.flatnonzero(linked), finals])
        after = np.concatenate([np.flatnonzero(linked) + 1, finals])
        order = np.argsort(rows["line"][after], kind="stable")
        return self._transitions(rows[before[order]], rows[after[order]])

    def finish(self) -> None:
        if self._held is not None:
            self._ledger.drop(EPISODE_END, int((~self._is_whole(self._held)).sum()))

    def _number(self, numbers: Ints, linked: Flags, is_fresh: Flags) -> None:
        """Each row gets the number of the one that it is linked to, or else a new one."""
        starts = is_fresh & ~np.append(False, linked)
        numbers[starts] = self._numbered + 1 + np.arange(starts.sum())
        self._numbered += int(starts.sum())
        numbers[:] = numbers[np.maximum.accumulate(np.where(starts | ~is_fresh, np.arange(len(numbers)), 0))]

    def _is_whole(self, rows: Records) -> Flags:
        """A terminal step needs no next row, unless its action or reward comes from there."""
        needs_next = self._outcome_is_next or self._target.settings.action_row == "next" or self._target.computes_reward
        is_whole: Flags = rows["terminated"] & (not needs_next)
        return is_whole

    def _links(self, rows: Records, same_plant: Flags, ended: Flags) -> Flags:
        """Whether each row is followed, one period later, by the next."""
        before, after = rows[:-1], rows[1:]
        breaks = {EPISODE_END: ended, "followed by a bad row": before["skipped"] != after["skipped"]}
        breaks |= {reason: before[flag] for flag, reason in SPOILERS.items() if has(rows, flag)}
        gaps: list[tuple[str, Floats, float]] = []
        if has(rows, "step"):
            gaps.append(("step", np.diff(rows["step"]), 0.0))
        if has(rows, "time_s"):
            gaps.append(("time", np.diff(rows["time_s"]) / self._target.period_s, self._target.settings.time_tolerance))
        for name, periods, tolerance in gaps:
            # Rows this close may be of two plants that no column tells apart, so the later one pairs with nothing.
            too_soon = np.abs(periods) < 1 - tolerance
            after["crowded"] |= too_soon & same_plant & ~ended
            breaks[f"followed by a gap in {name}"] = periods > 1 + tolerance
            breaks[f"followed by an earlier {name}"] = ~too_soon & (periods < 0)
            breaks[f"less than a period from another row, by its {name}"] = too_soon
        breaks["less than a period after another row"] = before["crowded"]
        linked = same_plant & ~self._is_whole(before)
        for reason, broken in breaks.items():
            self._ledger.drop(reason, int((linked & broken).sum()))
            linked &= ~broken
        return linked

    def _transitions(self, before: Records, after: Records) -> Records:
        acted = after if self._target.settings.action_row == "next" else before
        outcome = after if self._outcome_is_next else before
        no_action = is_unknown(acted["action"])
        no_reward = np.isnan(outcome["reward"]) & (not self._target.computes_reward)
        for row in np.flatnonzero(no_action | no_reward).tolist():
            role, rows = ("action", acted) if no_action[row] else ("reward", outcome)
            name_empty(role, rows["line"][row], self._ledger)
        transitions = make_rows(
            {
                **{name: before[name] for name in ("line", "plant", "obs", "time_s", "context") if has(before, name)},
                **({"mask": before["mask"], "next_mask": after["mask"]} if has(before, "mask") else {}),
                **{name: outcome[name] for name in ("reward", "terminated", "truncated")},
                "episode": before["chain"],
                "action": acted["action"],
                "next_obs": after["obs"],
                **(self._for_goal(before, after) if self._target.spec.goal else {}),
            }
        )
        complete: Records = transitions[~(no_action | no_reward)]
        return complete

    def _for_goal(self, before: Records, after: Records) -> dict[str, Records]:
        fields = {"stated": before["stated"], "next_stated": after["stated"], "stint": before["stint"]}
        if has(before, "time_s"):
            fields["tick"] = before["time_s"] / self._target.period_s
        elif has(before, "step"):
            fields["tick"] = before["step"]
        return fields


def name_empty(role: str, line: int, ledger: Ledger) -> None:
    """A row lacks the action or the reward that a step needs of it."""
    hint = f"log.{'action' if role == 'action' else 'outcome'}_row says which row holds a step's {role}"
    ledger.bad_row(line, f", column {ledger.columns.get(role, role)!r}: it is empty ({hint})")


def ends(rows: Records) -> Flags:
    """Whether an episode ends between each row and the next."""
    before, after = rows[:-1], rows[1:]
    ended: Flags = before["terminated"] | before["truncated"] | (before["episode"] != after["episode"])
    return ended | after["first"] if has(rows, "first") else ended


def state_assumptions(rows: Records, target: Target, ledger: Ledger) -> None:
    """What a time series does not say for itself, judged from its first rows."""
    where = {"same": "the row of the state acted on", "next": "the row of the state reached"}
    ledger.note(f"Each action is read from {where[target.settings.action_row]} (log.action_row).")
    if not target.computes_reward:
        ledger.note(f"Each reward is read from {where[target.settings.outcome_row]} (log.outcome_row).")
    if not {"episode", "step", "first", "terminated", "truncated", "done"} & set(ledger.columns):
        ledger.note("No column marks episodes, so a reset between two rows cannot be seen.")
    if not (has(rows, "time_s") or has(rows, "step")):
        ledger.note("No column gives the time, so the rows are taken to be one period apart, with no gaps.")

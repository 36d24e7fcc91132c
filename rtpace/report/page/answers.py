"""The sentences that a page opens with: did it learn, did it hold its rate, what did delay cost, what to change."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from rtpace.core.arrays import Floats
from rtpace.core.controller import RECENT_STEPS
from rtpace.host.text import counted
from rtpace.logs.account_text import held_out_texts, ignorance_text, readiness_text
from rtpace.measure.diagnosis import MIN_STEPS
from rtpace.measure.goal.performance import GoalFigures, changes_text
from rtpace.report.page.numbers import duration, number, percent, student_t, with_error
from rtpace.report.page.view import RunView

Tone = Literal["good", "mixed", "bad", "plain"]

CLOSED_SHARE = 0.8
"""Of the way from the first returns to the reference, for a plain yes."""
LEVEL_SHARE = 0.1
"""Of the way from the reference to the worst episode, within which returns count as level with the reference."""
NEAR_SHARE = 0.05
"""Of the reference's size, within which they do too. A run that starts from a prior has no bad episode to go by."""
HELD_MISSED_SHARE = 0.001
NEARLY_MISSED_SHARE = 0.01
STALE_SHARE = 0.5
EXPLORING_SHARE = 0.1
"""Of the last steps, that made a new unit."""
MIN_RANKED_EPISODES = 8
"""By chance, the first two episodes are both worse than all of so many only 1 time in 45."""
MIN_REWARD_STEPS = 500
STRETCHES = 25
"""Without episodes, the first and last five of this many stretches of steps are compared."""

REFERENCES = {
    "exact": "the exact optimum",
    "grid": "a grid solution",
    "planner": "a planner",
    "learned": "the best policy that this run found",
}
LEARN, RATE, DELAY, CHANGE = "Did it learn?", "Did it hold its rate?", "What did delay cost?", "What should change?"


class Answer(NamedTuple):
    question: str
    tone: Tone
    verdict: str
    text: str


def answers(view: RunView) -> list[Answer]:
    if view.origin == "replay":
        return _of_replay(view)
    if not view.trace.steps:
        early = Answer(LEARN, "plain", "Too early to tell.", "There is no step yet.")
        return [early, *_safety(view), *([_change(view, early, early)] if view.failure else [])]
    performance = view.trace.performance
    learning, rate = _holding(view, performance.figures()) if performance else _learning(view), _rate(view)
    return [learning, *_settling(view), rate, *_safety(view), _delay(view), _change(view, learning, rate)]


def _holding(view: RunView, figures: GoalFigures) -> Answer:
    """It is good if each newest change has settled, and each reading has of late been as near as that asks."""
    trace, readings = view.trace, figures["readings"]
    errors = ", ".join(f"{number(one['recent_error'], 2)} for {name}" for name, one in readings.items())
    verdict = f"The mean error in the last {counted(min(trace.steps, RECENT_STEPS), 'step')} was {errors}."
    texts = [f"{name} {text}." for name in readings if (text := changes_text(figures, name, number))]
    for name, one in readings.items():
        if (outside := one["outside_steps"]) is not None:
            how_often = f"in {counted(outside, 'step')} ({percent(outside / trace.steps)})"
            texts.append(f"{name} was outside its band {how_often}." if outside else f"{name} never left its band.")
    if view.only_watched:
        share = percent(trace.count("outside_steps") / trace.steps)
        texts.append(f"Another controller chose {share} of the actions, so these figures are its own.")
    newest = {(change["plant"], change["reading"]): change for change in figures["changes"]}.values()
    bands = {change["reading"]: change["settling_band"] for change in newest}
    is_near = all(one["recent_error"] <= bands.get(name, 0.0) for name, one in readings.items())
    is_held = is_near and all(change["settling_s"] is not None for change in newest) and not view.only_watched
    return Answer("How well does it hold?", "good" if is_held else "plain", verdict, " ".join(texts))


def _trend(first: Floats, last: Floats) -> int:
    """1 or -1 if the means differ by more than chance would give 1 time in 20."""
    error = np.sqrt((first.var(ddof=1) + last.var(ddof=1)) / len(first))
    rise = last.mean() - first.mean()
    rounding = 1e-9 * abs(first.mean())
    return int(np.sign(rise)) * bool(abs(rise) > student_t(len(first) - 1, 0.975) * error + rounding)


def lies_far_below(one: float, others: Floats) -> bool:
    """Whether another of their kind would be so low only 1 time in 100."""
    error = others.std(ddof=1) * np.sqrt(1 + 1 / len(others))
    return bool(others.mean() - one > student_t(len(others) - 1, 0.99) * error + 1e-9 * abs(one))


def _learning(view: RunView) -> Answer:
    trace, reference = view.trace, view.reference_return
    if view.only_watched:
        share = percent(trace.count("outside_steps") / trace.steps)
        text = f"Another controller chose {share} of the actions, so the returns "
        return Answer(LEARN, "plain", "Not known.", text + "below are that controller's, not the learned policy's.")
    if trace.has_episodes:
        first, last = trace.first_and_last_returns()
        what, spans = "return", (f"{len(first)} episodes", len(last)) if len(first) > 1 else ("episode", "one")
    elif trace.shown >= MIN_REWARD_STEPS and not trace.episodes:
        means = trace.rewards.means(STRETCHES)[1]
        first, last, reference = means[: STRETCHES // 5], means[-STRETCHES // 5 :], None
        what, spans = "reward", (f"fifth of the steps{' shown' * bool(trace.left_out)}", "fifth")
    else:
        so_far = f"{counted(trace.steps, 'step')} and {counted(trace.episodes, 'finished episode')}"
        return Answer(LEARN, "plain", "Too early to tell.", f"The run has {so_far}.")
    before, after = float(first.mean()), float(last.mean())
    digits = next((n for n in range(3, 7) if number(before, n) != number(after, n)), 3)
    text = f"The mean {what} was {number(before, digits)} in the first {spans[0]} and {number(after, digits)} in the "
    text += f"last {spans[1]}"
    if reference is None:
        text += "."
    elif after >= 0 and reference > 0:
        text += f", which is {percent(after / reference)} of the reference policy's {number(reference, digits)}."
    else:
        text += f". The reference policy earns {number(reference, digits)}."
    if view.exploit_steps:
        text += f" The policy was frozen for {percent(view.exploit_steps / trace.steps)} of the steps."
    if len(first) < 2:
        return Answer(LEARN, "plain", "Too early to tell.", text)
    trend = _trend(first, last)
    if trend == 0 and trace.has_episodes and len(last) >= MIN_RANKED_EPISODES and first[:2].max() < last.min():
        trend, before = 1, float(first[:2].mean())
        text += f" Each of those last ones beat the first two, which earned {number(before, digits)} on average."
    elif trend == 0 and trace.has_episodes and view.outlook and lies_far_below(first[0], last):
        trend, before = 1, float(first[0])  # it may have learned all within one episode
        text += f" The very first earned {number(before, digits)}, far less than those last ones."
    is_near = reference is not None and _is_near(view, reference, after)
    if trend > 0:
        if reference is None or is_near or after - before >= CLOSED_SHARE * (reference - before):
            return Answer(LEARN, "good", "Yes.", text)
        return Answer(LEARN, "mixed", "Partly.", text)
    worst = trace.totals.returns.listed().min(initial=trace.returns.curve.lowest)
    if is_near or (reference is not None and reference - after <= LEVEL_SHARE * max(reference - worst, 0)):
        return Answer(LEARN, "good", "It is level with the reference.", text)
    if trace.began_trained and (view.origin != "run" or view.span):
        text = f"It had already learned when these steps began. {text}"
        return Answer(LEARN, *(("bad", "It has got worse.") if trend < 0 else ("plain", "Not known here.")), text)
    if trend < 0:
        return Answer(LEARN, "bad", "No, it got worse.", text)
    return Answer(LEARN, "mixed", "Not measurably.", f"{text} The change is no more than chance would give.")


def _is_near(view: RunView, reference: float, mean_return: float) -> bool:
    """What every step earns, or costs, whatever is done must not make a poor policy look near the best."""
    lowest, highest = view.header.spec.declared_rewards
    unearned = float(np.clip(0, lowest, highest)) * view.trace.steps / view.trace.episodes
    return reference - mean_return <= NEAR_SHARE * abs(reference - unearned)


def _settling(view: RunView) -> Iterator[Answer]:
    if not (outlook := view.outlook):
        return
    question, text = "Is it still exploring?", _prediction(view) or "It has no model to predict a return from yet."
    if view.header.spec.goal:
        text = "It moves the outputs to see what they do." if outlook["exploring"] else "It learns on without probing."
    if outlook["exploring"]:
        yield Answer(question, "mixed", "Yes.", text)
        return
    if (count := outlook["measured_episodes"]) and not view.header.spec.goal:
        text += f" The mean return since was {number(outlook['measured_return'], 4)}, in {counted(count, 'episode')}."
    yield Answer(question, "good", f"No, it has been settled since step {outlook['settled_at_step']:,}.", text)


def _prediction(view: RunView) -> str:
    if not view.outlook or (predicted := view.outlook["predicted_return"]) is None:
        return ""
    return f"Its model predicts a return of {number(predicted, 4)} for the policy that you would deploy."


def _rate(view: RunView) -> Answer:
    trace, rate_hz = view.trace, view.rate_hz
    if rate_hz is None:
        return Answer(RATE, "plain", "Not measured.", "The run was in virtual time, which has no clock.")
    missed, lateness = view.missed_ticks, trace.latenesses_ns
    share = missed / (trace.steps + missed)
    lost = f"{counted(missed, 'tick')} ({percent(share)})" if missed else "no tick"
    text = f"At {rate_hz:,g} Hz it missed {lost}. "
    text += f"Ticks were late by {duration(lateness.quantile(0.5))} (median), {duration(lateness.quantile(0.99))} "
    text += f"(99th percentile) and {duration(lateness.highest)} at most, in a period of {duration(1e9 / rate_hz)}."
    if view.device:
        late, sent = (sum(link[name] for link in view.device.values()) for name in ("late_commands", "commands"))
        text += f" Of {counted(sent, 'command')}, {late:,} reached the device late."
        share = max(share, late / max(sent, 1))
    if share <= HELD_MISSED_SHARE:
        return Answer(RATE, "good", "Yes.", text)
    return Answer(RATE, "mixed", "Nearly.", text) if share <= NEARLY_MISSED_SHARE else Answer(RATE, "bad", "No.", text)


def _safety(view: RunView) -> Iterator[Answer]:
    question, trace = "Did it keep to its limits?", view.trace
    share = percent(trace.fallback_steps / max(trace.steps, 1))
    text = f"The fallback chose {counted(trace.fallback_steps, 'step')} ({share})."
    hit = f"The device hit a limit {counted(view.limits_hit, 'time')}." if view.limits_hit else ""
    if trace.violations:
        yield Answer(question, "bad", "No.", f"{counted(trace.violations, 'step')} ended past a limit. {text} {hit}")
    elif hit:
        yield Answer(question, "bad", "No.", hit)
    elif trace.violations == 0:
        yield Answer(question, "good", "Yes.", text)
    elif trace.fallback_steps:
        yield Answer("Did the fallback act?", "plain", "Yes.", text)


def _delay(view: RunView) -> Answer:
    trace, delays = view.trace, view.trace.delays
    if view.origin == "controller":
        return Answer(DELAY, "plain", "Not known here.", "Delay is counted in the learner's journal: use its folder.")
    at_least = "at least " if view.origin == "broker" else ""
    share = at_least + percent(trace.count("delay_steps") / trace.steps)
    is_free = not trace.count("stale_steps") and not at_least
    if is_free:
        verdict = "Nothing."
        text = f"No step was taken on a stale policy, so the delay steps ({share}) are just those that made an update."
    else:
        verdict = (
            f"{at_least}{percent(trace.count('stale_steps') / trace.steps)} of the steps were taken on a stale policy."
        )
        text = f"With the steps that made an update, {share} were delay steps."
        if len(delays.values):
            text += f" An update took {at_least}{counted(delays.quantile(0.5), 'step')} (median), and the slowest "
            text += f"{at_least}{delays.highest:,}."
    if view.tce_reference is None:
        text += " TCE is not scored."
    else:
        on_delay, on_other = view.tce
        total = on_delay + on_other
        text += f" TCE is {with_error(total, view.tce_error)} against {REFERENCES[view.tce_reference]}."
        if total and is_free:
            text += " None of that is due to delay."
        elif total:
            part = percent(on_delay / total) if min(on_delay, on_other) >= 0 else number(on_delay)
            text += f" Of that, {at_least}{part} fell on delay steps, which need not be what caused it."
    tone: Tone = "mixed" if trace.count("stale_steps") > STALE_SHARE * trace.steps else "plain"
    return Answer(DELAY, tone, verdict.capitalize(), text)


def _faults(view: RunView) -> list[str]:
    found = [f"{finding.finding} {finding.advice}" for finding in view.findings or []]
    found += [f"{remark[:1].upper()}{remark[1:]}." for remark in (view.outlook or {}).get("remarks", ())]
    if view.refused_units:
        found.append(f"{counted(view.refused_units, 'sample')} found no room for a unit. Raise learner.max_units.")
    return found


def _first_sentence_apart(text: str) -> tuple[str, str]:
    first, stop, rest = text.partition(". ")
    return first + stop.strip(), rest


def _change(view: RunView, learning: Answer, rate: Answer) -> Answer:
    trace, changes = view.trace, _faults(view)
    if trace.violations:
        changes.insert(0, "The plant went past a limit. Widen the fallback's margin, or set fallback.when.")
    if rate.tone == "bad":
        changes.append("The rate was not held. Lower run.rate_hz, or give the controller a core of its own.")
    if view.failure:
        changes.insert(0, f"Mend what made the run fail. The cause: {view.failure.rstrip('.')}.")
    if changes:
        return Answer(CHANGE, "bad", *_first_sentence_apart(" ".join(changes)))
    if view.findings is None:
        where = "with no range" if view.span and view.origin == "run" else "on the learner's folder"
        text = f"`rtpace report` {where} looks for reasons why a run does not learn."
        return Answer(CHANGE, "plain", "Not diagnosed here.", text)
    is_tracking = view.responses is not None  # such a learner needs hundreds of steps, and not thousands
    is_short = trace.steps - view.exploit_steps < MIN_STEPS and not is_tracking
    needed = f"{MIN_STEPS:,} steps{' before the policy is frozen' if view.exploit_steps else ''}"
    text = f"The diagnosis needs {needed}." if is_short else "The diagnosis found no fault."
    positions, units = trace.units.means(10)
    growth = (units[-1] - units[-2]) / (positions[-1] - positions[-2]) if len(units) > 1 else 0.0
    is_exploring = view.has_units and growth > EXPLORING_SHARE
    if view.outlook and view.outlook["exploring"]:
        is_exploring, text = True, f"{text} It has not settled yet."
    elif is_exploring:
        text += f" It is still exploring: {percent(min(growth, 1))} of the last steps made a new unit."
    if trace.count("stale_steps") > STALE_SHARE * trace.steps:
        text += " Most steps were on a stale policy, and `rtpace study` measures what less delay would gain."
    if is_exploring or (learning.tone != "good" and not is_tracking):
        return Answer(CHANGE, "mixed", "Explore for longer." if view.exploit_steps else "Run for longer.", text)
    return Answer(CHANGE, "plain" if is_short or learning.tone != "good" else "good", "Nothing stands out.", text)


def _of_readiness(readiness: dict[str, Any]) -> Iterator[Answer]:
    """A replay by an earlier version has no check."""
    doubts = "".join(
        f" {doubt[0].upper()}{doubt[1:]}{'.' * (doubt[-1] != '?')}" for doubt in readiness.get("doubts", ())
    )
    text, is_enough = f"Probing is {readiness_text(readiness)}.{doubts}", readiness["enough"]
    yield Answer("Can it start from this?", "good" if is_enough else "mixed", "Yes." if is_enough else "No.", text)
    if check := readiness.get("held_out"):
        done, *errors = held_out_texts(check)
        yield Answer("How well does it predict?", "plain", f"{'. '.join(errors)}.", f"For this check, {done}.")


def _of_replay(view: RunView) -> list[Answer]:
    unknown = "This policy was learned from a log and has not acted, so it has no return, rate or delay. "
    unknown += "`rtpace evaluate` runs it on a model of the plant."
    result = [Answer(LEARN, "plain", "Not known.", f"{unknown} {_prediction(view)}".strip())]
    changes = _faults(view)
    if view.replay:
        if readiness := view.replay.get("readiness"):
            result[: bool(readiness.get("held_out"))] = _of_readiness(readiness)
        what_if, logged = view.replay["what_if"], sum(log["used"] for log in view.replay["logs"])
        within = what_if.get("agreeing_within")
        near = f", to {percent(within)} of the action's range" if within else ""
        agreement = f"In {percent(what_if['agreement'])} of the logged states{near}."
        made = f"has {counted(view.units, 'unit')}," if view.has_units else "was learned"
        text = f"It {made} from {counted(logged, 'logged step')}. Agreeing says nothing of "
        result.append(Answer("Does it agree with the log?", "plain", agreement, text + "which of the two is better."))
        text = f"In {percent(what_if['states_with_unknown_action'])} of the logged states, {ignorance_text(what_if)}."
        if readiness and not readiness["enough"]:
            changes.append("To spare the probing, log a few changes of each set point.")
        for region in [] if readiness else what_if["least_known"][:1]:
            where = f"{region['observation']} is {number(region['from'])} to {number(region['to'])}"
            changes.append(f"The log is thinnest where {where}. Log more there, with every action.")
        result.append(Answer("Where is it ignorant?", "plain", text, ""))
        if starting := view.replay.get("starting_file"):
            fill_in = f"Fill in the rig and its limits in {starting['name']}, in this run's folder."
            result.append(
                Answer("What was chosen?", "plain", fill_in, f"The choices: {'; '.join(starting['choices'])}.")
            )
    if changes:
        return [*result, Answer(CHANGE, "mixed", *_first_sentence_apart(" ".join(changes)))]
    return [*result, Answer(CHANGE, "plain", "Try it.", "`rtpace run --prior` starts a live run from this folder.")]

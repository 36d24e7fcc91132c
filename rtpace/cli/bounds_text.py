"""The result of `rtpace bounds`, in words."""

from typing import Any

from rtpace.learners.pac.settings import MAX_NEIGHBOURS

_ASSUMPTIONS = {
    "covering_number": "N is unknown, so learner.max_units stands in for it. Give --covering-number.",
    "epsilon_c": "ε_c is unknown, and taken as 0. Give --epsilon-c.",
}


def describe_bounds(result: dict[str, Any]) -> str:
    parts = (_problem, _concurrent, _conversion, _cpace)
    return "\n\n".join("\n  ".join(part(result)) for part in parts)


def _problem(result: dict[str, Any]) -> list[str]:
    return [
        "{plant}: γ = {gamma:g}, Qmax − Qmin = {value_width:g}, covering number N = {covering_number:,}, "
        "plants = {plants:,}".format_map(result),
        "ε = {epsilon:g}, δ = {delta:g}, ε_c = {epsilon_c:g}, ε_a = {tolerance:g}".format_map(result),
        *(["Values are in log10 of the reward, which is what the learner sees."] if result["log_reward"] else []),
        *(_ASSUMPTIONS[name] for name in result["assumed"]),
    ]


def _concurrent(result: dict[str, Any]) -> list[str]:
    theorem = result["concurrent"]
    precondition = theorem["precondition"]
    below = "is" if precondition < 1 else "is not"
    return [
        "Theorem 8.5 (2016), for the concurrent learner",
        "Requires  --set learner.samples_per_unit={samples_per_unit} "
        "--set learner.exploration_bonus={exploration_bonus:.7g}".format_map(theorem),
        f"          Its precondition is then {precondition:.3g}, which {below} below 1.",
        f"{_promises(precondition < 1)}with probability {1 - result['delta']:g}, "
        f"every step is within {_accuracy(result, theorem)}, apart from its TCE.",
        f"          TCE on delay steps: at most {theorem['tce_per_delay']:.3g} × D a plant, if no delay exceeds D.",
        f"          TCE on other steps: Õ({theorem['tce_order']:.3g}). This is an order only, not a bound.",
        *_verdict(result, theorem),
    ]


def _conversion(result: dict[str, Any]) -> list[str]:
    lemma = result["conversion"]
    given = (
        "A TCE of {tce:g} allows at most {steps:.6g} steps that fall short by {tce_threshold:g} of the plant's reward."
    )
    return [
        "Lemma 3.2 (2016): steps that fall short by a further {threshold:g}".format_map(lemma),
        "Under Theorem 8.5: {steps_per_delay:.3g} × D delay steps a plant, "
        "and Õ({steps_order:.3g}) others (an order only).".format_map(lemma),
        *([] if lemma["tce"] is None else [given.format_map(lemma)]),
    ]


def _cpace(result: dict[str, Any]) -> list[str]:
    theorem = result["cpace"]
    least, most = theorem["least_samples_per_unit"], theorem["most_samples_per_unit"]
    obstacle = ": no k is both" if least > most else f": the limit is {MAX_NEIGHBOURS}" * (least > MAX_NEIGHBOURS)
    return [
        "Theorem 3.16 (2013), for C-PACE, with ε_s = ε_K = ε_T = {bellman_error:.3g}".format_map(theorem),
        f"Requires  k at least {least:,} and at most {most:,}{obstacle}.",
        f"{_promises(least <= most)}with probability {1 - result['delta']:g} and no delay, all but "
        f"{theorem['suboptimal_steps']:.3g} steps are within {_accuracy(result, theorem)}.",
        *_verdict(result, theorem),
    ]


def _promises(possible: bool) -> str:
    caveat = "" if possible else "nothing, because its precondition fails. If it held, then\n            "
    return f"Promises  {caveat}"


def _accuracy(result: dict[str, Any], theorem: dict[str, Any]) -> str:
    empty = " (as any policy is)" if theorem["accuracy"] >= result["value_width"] else ""
    return f"{theorem['accuracy']:.4g} of optimal{empty}"


def _verdict(result: dict[str, Any], theorem: dict[str, Any]) -> list[str]:
    if not theorem["applies"]:
        verdict = "The guarantee does NOT apply to the current settings:"
    elif result["assumed"]:
        verdict = "The guarantee applies to the current settings, if what is assumed above is true:"
    else:
        verdict = "The guarantee applies to the current settings:"
    rows = [
        "  {mark:5}  {name:17}  is {has}, needs {needs}".format(mark="holds" if row["holds"] else "fails", **row)
        for row in theorem["conditions"]
    ]
    return [verdict, *rows]

"""Charts of one run's plant and policy: its first and last episode, and the maps of a small plant."""

from collections.abc import Sequence

import numpy as np

from rtpace.core.actions import Box
from rtpace.core.arrays import Floats, Records
from rtpace.core.samples import by_fallback
from rtpace.core.spec import PlantSpec
from rtpace.host.text import counted
from rtpace.report.page.colours import BLUE, GREY, INK, ORANGE, PALETTE, RED
from rtpace.report.page.episodes import SHOWN_STEPS
from rtpace.report.page.figures import Chart, Spec, axis, dots, label, layout, line, listed, named_ticks, suffix
from rtpace.report.page.numbers import percent
from rtpace.report.page.policy_map import PolicyMap, log_floors
from rtpace.report.page.view import RunView

MAX_OBSERVATIONS = 12
MAX_NAMED_ACTIONS = len(PALETTE)
MAX_COMPARED_ACTIONS = 24
ROW_HEIGHT = 96
MAP_HEIGHT = 380

_BAR: Spec = {"thickness": 12, "outlinewidth": 0}
_BACK_TO_FORWARD = (BLUE, "#cfd5dd", ORANGE)


def plant_charts(view: RunView) -> list[Chart]:
    shows_episodes = view.trace.shown and not view.header.spec.goal
    charts = [_against_log(view)] if view.replay else [_episodes(view)] if shows_episodes else []
    if view.policy_map:
        draw = _maps if len(view.policy_map.centres) == 2 else _curves if view.header.spec.box else _strip
        charts += draw(view, view.policy_map)
    return charts


def _episodes(view: RunView) -> Chart:
    spec, trajectories = view.header.spec, view.trace.trajectories
    first, last = trajectories.first, trajectories.last
    columns = [("First", first, GREY), ("Last", last, BLUE)]
    if np.array_equal(first[["boot", "sequence"]], last[["boot", "sequence"]]):
        del columns[1]
    names = spec.observations[:MAX_OBSERVATIONS]
    action_axes = _action_axes(spec)
    floors, rows = log_floors(view.header, view.explored.recipe), len(names) + len(action_axes)
    height = 80 + rows * (ROW_HEIGHT if rows > 3 else 110)
    grid = {"rows": rows, "columns": len(columns), "pattern": "coupled", "xgap": 0.05, "ygap": 0.16}
    axes: Spec = {"grid": grid, "height": height, "showlegend": False, "annotations": [], "hovermode": "x"}
    for row, name in enumerate(names):
        scale = _scale(np.append(first["obs"][:, row], last["obs"][:, row]), floors[row])
        axes[f"yaxis{suffix(row)}"] = axis(label(name, names, 15), **scale)
    axes |= {f"yaxis{row}": own for row, own in enumerate(action_axes, len(names) + 1)}

    data = []
    for column, (which, steps, colour) in enumerate(columns):
        x, on = steps["step"], f"x{suffix(column)}"
        axes[f"xaxis{suffix(column)}"] = axis("step of the episode")
        axes["annotations"].append(_heading(_episode_title(which, steps), on))
        shape = {"shape": "linear" if spec.states is None else "hv"}
        for row, name in enumerate(names):
            values = steps["obs"][:, row].clip(min=floors[row] or -np.inf)
            data.append(line(x, values, label(name, names), colour, 1.5, line=shape, xaxis=on, yaxis=f"y{suffix(row)}"))
        taken = by_fallback(steps)
        for part, values in enumerate(np.atleast_2d(steps[view.header.layout.action_field].T)):
            place, name = {"xaxis": on, "yaxis": f"y{len(names) + 1 + part}"}, action_axes[part]["title"]["text"]
            data.append(line(x, values, name, colour, 1.1, line={"shape": "hv"}, **place))
            if taken.any():
                data.append(dots(x[taken], values[taken], "by the fallback", RED, 5, **place))
    caption = (
        f"What the plant did at the start of {'what is shown' if view.trace.left_out else 'the run'}, and at its end."
    )
    caption += f" This is plant {first['plant'][0]}." if len(view.trace.plants) > 1 else ""
    caption += " Red dots are the fallback's actions." if view.trace.fallback_steps else ""
    caption += " Another controller chose the actions." if view.only_watched else ""
    caption += f" Only the first {len(names)} observations are shown." if len(spec.observations) > len(names) else ""
    return Chart("episodes", "First and last episode", caption, data, axes, wide=True)


def _action_axes(spec: PlantSpec) -> list[Spec]:
    """One for a choice, or one for each dimension of a box."""
    if box := spec.box:
        return [
            axis(label(name, box.names, 15), range=[low - (high - low) / 12, high + (high - low) / 12], nticks=5)
            for name, low, high in zip(box.names, box.low, box.high, strict=True)
        ]
    named = _action_ticks(spec.actions, 14) if len(spec.actions) <= MAX_NAMED_ACTIONS else {}
    return [axis("action", range=[-0.5, len(spec.actions) - 0.5], **named)]


def _action_ticks(names: Sequence[str], most: int) -> Spec:
    return named_ticks([label(name, names, most) for name in names])


def _scale(values: Floats, log_floor: float) -> Spec:
    """Logarithmic where the metric is, if the values span decades. A low row has room for few ticks."""
    decades = np.ptp(np.log10(values.clip(min=log_floor))) if log_floor else 0
    if decades < 2:
        return {"nticks": 5}
    return {"type": "log", "dtick": int(np.ceil(decades / 3)), "minexponent": 3}


def _episode_title(which: str, steps: Records) -> str:
    if len(steps) == SHOWN_STEPS:
        return f"{which} {SHOWN_STEPS:,} steps"
    return f"{which} episode"


def _heading(text: str, x_axis: str) -> Spec:
    place = {"xref": f"{x_axis} domain", "x": 0, "xanchor": "left", "yref": "paper", "y": 1, "yanchor": "bottom"}
    return {"text": f"<b>{text}</b>", "showarrow": False, "font": {"color": INK}, **place}


def _map_axis(view: RunView, drawn: PolicyMap, source: int) -> Spec:
    scale = "log" if drawn.log_floors[source] else "linear"
    names = view.header.spec.observations
    return axis(label(names[source], names), type=scale, showgrid=False)


def _value_text(view: RunView) -> str:
    earned = "log₁₀ of the reward" if view.explored.recipe.reward_log_floor else "reward"
    return f"The discounted {earned} that the learned policy expects. It is an estimate, not a measurement."


def _source_text(view: RunView, drawn: PolicyMap) -> str:
    samples = counted(drawn.samples, "sample")
    source = f"Learned from {samples}" if view.has_units else f"The last plan that was made within {samples}"
    text = f"{source}, with exploring switched off."
    if tied := drawn.tied_share:
        text += f" In {percent(tied)} of these states it has no preference, and takes the first of the best."
    return f"{text} It is for the first plant's context." if view.header.layout.contexts else text


def _choice_map(spec: PlantSpec, drawn: PolicyMap) -> Spec:
    names = spec.actions
    policy: Spec = {"z": listed(drawn.actions.T), "zmin": -0.5, "zmax": len(names) - 0.5, "name": "action"}
    if len(names) <= MAX_NAMED_ACTIONS:
        colours = _BACK_TO_FORWARD if len(names) == 3 else PALETTE  # often back, nothing and forward
        bands = [[(place + side) / len(names), colours[place]] for place in range(len(names)) for side in (0, 1)]
        policy |= {"colorscale": bands, "colorbar": _BAR | _action_ticks(names, 16)}
    else:
        policy |= {"colorscale": "Cividis", "colorbar": _BAR | {"title": {"text": "action"}}}
    return policy


def _continuous_map(box: Box, drawn: PolicyMap, part: int) -> Spec:
    name = label(box.names[part], box.names, 16)
    scale = [[place / 2, colour] for place, colour in enumerate(_BACK_TO_FORWARD)]
    ends = {"zmin": box.low[part], "zmax": box.high[part]}
    return {
        "z": listed(drawn.actions[part].T),
        **ends,
        "name": name,
        "colorscale": scale,
        "colorbar": _BAR | {"title": {"text": name}},
    }


def _policy_chart_names(spec: PlantSpec) -> list[tuple[str, str]]:
    """The id and the title for each dimension of a box, or of the one chart of choices."""
    if not spec.box or len(spec.actions) == 1:
        return [("policy", "Learned policy")]
    return [(f"policy{suffix(part)}", f"Learned policy: {name}") for part, name in enumerate(spec.actions)]


def _maps(view: RunView, drawn: PolicyMap) -> list[Chart]:
    spec, box = view.header.spec, view.header.spec.box
    cells = {"type": "heatmap", "x": listed(drawn.centres[0]), "y": listed(drawn.centres[1]), "hoverongaps": False}
    maps = [_continuous_map(box, drawn, part) for part in range(len(box.names))] if box else [_choice_map(spec, drawn)]
    value = {"z": listed(drawn.values.T), "colorscale": "Viridis", "name": "value", "colorbar": _BAR}
    axes = layout(_map_axis(view, drawn, 0), _map_axis(view, drawn, 1), height=MAP_HEIGHT)
    blank = f"The action in each state. What is blank was never visited. {_source_text(view, drawn)}"
    return [
        *(
            Chart(*names, blank, [cells | own], axes)
            for names, own in zip(_policy_chart_names(spec), maps, strict=True)
        ),
        Chart("value", "Learned value", _value_text(view), [cells | value], axes),
    ]


def _curves(view: RunView, drawn: PolicyMap) -> list[Chart]:
    """Continuous actions over one observation."""
    spec, x_axis = view.header.spec, _map_axis(view, drawn, 0)
    caption = f"The action in each state that was visited. {_source_text(view, drawn)}"
    policies = [
        Chart(*names, caption, [dots(drawn.centres[0], values, "action", BLUE, 7)], layout(x_axis, y_axis))
        for names, values, y_axis in zip(_policy_chart_names(spec), drawn.actions, _action_axes(spec), strict=True)
    ]
    value = [dots(drawn.centres[0], drawn.values, "value", BLUE, 7)]
    return [*policies, Chart("value", "Learned value", _value_text(view), value, layout(x_axis, axis("value")))]


def _strip(view: RunView, drawn: PolicyMap) -> list[Chart]:
    names, data = view.header.spec.actions, []
    for action in np.unique(drawn.actions[~np.isnan(drawn.actions)]).astype(int).tolist():
        cells, colour = drawn.actions == action, PALETTE[action % len(PALETTE)]
        data.append(dots(drawn.centres[0][cells], drawn.values[cells], label(names[action], names), colour, 9))
    caption = f"{_value_text(view)} The colour is its action. {_source_text(view, drawn)}"
    axes = layout(_map_axis(view, drawn, 0), axis("value"), showlegend=True)
    return [Chart("policy", "Learned policy and value", caption, data, axes, wide=True)]


def _against_log(view: RunView) -> Chart:
    assert view.replay is not None
    actions = view.replay["what_if"]["actions"]
    if len(actions) > MAX_COMPARED_ACTIONS:
        actions = sorted(actions, key=lambda action: -action["logged"] - action["picked"])[:MAX_COMPARED_ACTIONS]
    series = (
        ("logged", "in the log", GREY),
        ("picked", "picked by the policy", BLUE),
        (
            "unknown",
            "poorly predicted" if view.replay["what_if"].get("unknown_by_prediction") else "no data nearby",
            ORANGE,
        ),
    )
    data = [
        {"type": "bar", "y": [100 * action[key] for action in actions], "name": name, "marker": {"color": colour}}
        for key, name, colour in series
    ]
    x_axis = axis("action", **_action_ticks([action["name"] for action in actions], 16), showgrid=False)
    axes = layout(x_axis, axis("share of the logged states", ticksuffix="%"))
    caption = "What the learned policy would do in the log's own states, which is all that a log can say about it."
    return Chart("agreement", "The policy against the log", caption, data, axes)

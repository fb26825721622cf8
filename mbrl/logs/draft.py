"""A first rig.toml for a recording. What each signal is for is guessed from its name."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mbrl.logs.columns import split_unit
from mbrl.logs.survey import RawSignal
from mbrl.logs.units import ANGLE

MOST_STATES, MOST_ACTIONS, MOST_LEVELS = 12, 6, 5

# Each list is tried in order: a command is a better action than a torque, which may be measured.
_ACTIONS = (
    r"cmd|command|_con\d*$|controls?\[",
    r"torque|tau|effort|force|thrust|pwm|duty|input|^u(?-i:(?![a-z]))|^action",
    r"volt|curr",
)
_RATES = {
    "position": "velocity",
    "pos": "vel",
    "theta": "omega",
    "angle": "rate",
    "encoder": "gyro",
    "q": "dq",
}
_POSITION = r"(pos(?!e)|angle|theta|encoder)[^/]*$|position/[xyz]$|^pos|^q(?![a-z])"
_BOOKKEEPING = r"stamp|time|seq|covariance|index|^unnamed"


def draft_rig(signals: Sequence[RawSignal], log: Mapping[str, Any]) -> str:
    """The file's text. `log` holds the options that the signals were read with."""
    idle = _like(_BOOKKEEPING, signals)
    varying = [signal for signal in signals if np.ptp(signal.values) and signal not in idle]
    if len(varying) < 2:
        return ""
    actions = next(filter(None, (_like(pattern, varying) for pattern in _ACTIONS)), varying[-1:])
    actions = actions[: min(MOST_ACTIONS, len(varying) - 1)]
    rest = [signal for signal in varying if signal not in actions]
    positions = _like(_POSITION, rest)[: MOST_STATES // 2]
    rates = {
        signal: _rate_of(signal, [f for f in rest if f not in positions]) for signal in positions
    }
    fastest = min((signal.period for signal in rest if signal.period > 0), default=0.0)
    states = (
        positions or [signal for signal in rest if not signal.period > 5 * fastest][:MOST_STATES]
    )
    if len(set(rates.values()) - {None}) < sum(rate is not None for rate in rates.values()):
        rates = dict.fromkeys(rates)
    names = _names([*states, *filter(None, rates.values()), *actions])
    velocities = {
        names[p]: names[rate] if rate else f"{names[p]}_rate" for p, rate in rates.items()
    }
    angles = [f for f in positions if f.unit.lower() in ANGLE or _like("angle|theta", [f])]

    period = max((signal.period for signal in states if signal.period > 0), default=0.0)
    # A fast logger says little of the controller, so take 50 Hz if that leaves enough steps.
    long = period * min(len(signal.values) for signal in states) > 5
    dt = max(period, 0.02 * long)
    limits = {names[signal]: _limits(signal) for signal in actions}
    values = {names[signal]: np.unique(signal.values).tolist() for signal in actions}
    levels = {name: own for name, own in values.items() if len(own) <= MOST_LEVELS}
    options = dict(log) | {"columns": {n: f.name for f, n in names.items() if f.name != n}}
    lines = [
        "# A draft: which signal is what was guessed from its name. Check every line.",
        _line("states", [*(names[signal] for signal in states), *velocities.values()]),
        _line("actions", limits, "what you send, and its limits; these are the log's range"),
        *["# " + _line("levels", levels, "if it can take no other values")] * bool(levels),
        _line("dt", float(f"{dt:.3g}") or 0.02, "the control period [s]"),
        _line(
            "angles",
            [names[signal] for signal in angles],
            "the states that turn, such as a revolute joint's position",
        ),
        _line("velocities", velocities, "a rate that the log lacks is derived"),
        "# " + _line("safe_action", dict.fromkeys(limits, 0.0), "to run the rig, state it"),
        "\n# [cost]  # to learn, state it",
        "# " + _line("goal", {names[states[0]]: 0.0}),
        "# " + _line("width", {names[states[0]]: 1.0}),
        "\n[log]",
        *(_line(key, value) for key, value in options.items() if key != "columns"),
        *(['# time = "..."  # the clock\'s column, or else period = ... [s]'] * (period == 0)),
        "\n[log.columns]",
        *(_line(name, header) for name, header in options["columns"].items()),
    ]
    return "\n".join(lines) + "\n"


def _like(pattern: str, signals: Sequence[RawSignal]) -> list[RawSignal]:
    return [signal for signal in signals if re.search(pattern, _words(signal), re.IGNORECASE)]


def _words(signal: RawSignal) -> str:
    """The name without its unit."""
    name, unit = split_unit(str(signal.name))
    return name if unit and unit == signal.unit else str(signal.name)


def _rate_of(position: RawSignal, signals: Sequence[RawSignal]) -> RawSignal | None:
    name = _words(position).lower()
    options = {name.replace(*pair) for pair in _RATES.items()} | {f"{name}_dot", f"{name}dot"}
    return next((signal for signal in signals if _words(signal).lower() in options), None)


def _names(signals: Sequence[RawSignal]) -> dict[RawSignal, str]:
    """For each a short name of its own, which TOML and C both take."""
    names: dict[RawSignal, str] = {}
    for signal in signals:
        parts = _words(signal).lower().removeprefix("field.").split("/")
        tails = ("_".join(parts[-count:]) for count in range(1, len(parts) + 1))
        options = [re.sub(r"[^a-z0-9]+", "_", tail).strip("_") for tail in tails]
        taken = {*names.values(), "time", "data", "value", *"xyzw" * (len(parts) > 2)}
        free = (name for name in options if name[:1].isalpha() and name not in taken)
        names[signal] = next(
            free, f"signal_{signal.name if isinstance(signal.name, int) else len(names)}"
        )
    return names


def _limits(action: RawSignal) -> list[float]:
    """The range, rounded outward to two digits."""
    low, high = action.values.min(), action.values.max()
    step = 10 ** (np.floor(np.log10(high - low)) - 1)
    return [float(f"{n * step:.12g}") for n in (np.floor(low / step), np.ceil(high / step))]


def _line(key: str, value: Any, comment: str = "") -> str:
    return f"{key} = {_toml(value)}" + f"  # {comment}" * bool(comment)


def _toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(_line(*pair) for pair in value.items()) + " }" if value else "{}"
    # JSON's strings and lists are TOML's too, but for the escape of DEL.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")

"""A policy as one C file and its header. CasADi generates the arithmetic in it."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mbrl.core.errors import Array, InputError, check_names
from mbrl.core.storage import PathLike, write_atomically
from mbrl.policies.base import Policy
from mbrl.policies.light import Code
from mbrl.symbolic import c_templates as c
from mbrl.symbolic.c_text import Generated
from mbrl.symbolic.program import Program
from mbrl.symbolic.registers import Caution, Register
from mbrl.system.actuators import Actuators, SafeAction

# With its folder on the include path, a header of one of these names would hide the system's:
# ISO C's, and the common ones that they include or that a controller's program does.
_SYSTEM_HEADERS = re.compile(
    "assert|complex|ctype|errno|fenv|float|inttypes|iso646|limits|locale|math|setjmp|signal|"
    "std(align|arg|atomic|bit|bool|ckdint|def|int|io|lib|noreturn)|strings?|tgmath|threads|time|"
    "uchar|wchar|wctype|alloca|endian|fcntl|features|malloc|memory|newlib|poll|pthread|sched|"
    "termios|unistd|windows|arduino",
    re.IGNORECASE,  # as file names are on Windows and macOS
)


def write_c(policy: Policy, path: PathLike, safe_action: SafeAction | None, real: str) -> None:
    """Write `path`, which is NAME.c, and NAME.h beside it. Every C name starts with NAME.

    `safe_action` replaces the spec's, and is needed where that has none. `real` is the C type of
    the numbers.
    """
    check_names("precision", [real], ["double", "float"])
    path = Path(path)
    if path.suffix != ".c" or path.stem != c_name(path.stem):
        raise InputError(
            f"{path.name} must end with .c, and be a name in C that no system header has, with "
            f"underscores only singly and inside it, such as {c_name(path.stem)}.c."
        )
    header, source = _program(policy, path.stem, safe_action, real)
    write_atomically(path.with_suffix(".h"), header.encode())
    write_atomically(path, source.encode())


def c_name(text: str) -> str:
    """The nearest identifier to `text` that C, C++ and CasADi all leave to their users."""
    name = "_".join(re.findall("[A-Za-z0-9]+", text)) or "policy"
    return f"policy_{name}" if name[0].isdigit() or _SYSTEM_HEADERS.fullmatch(name) else name


def _program(
    policy: Policy, name: str, safe_action: SafeAction | None, real: str
) -> tuple[str, str]:
    """The texts of the header and of the source."""
    actuators = policy.actuators
    if safe_action is not None:
        actuators = Actuators(actuators.limits, safe_action, actuators.levels)
    program = Program.of(policy, actuators.resting_action, solvers=real == "double")
    safe = actuators.safe_action("The C code must answer a NaN")
    generated, first = Generated.of(program.law(f"{name}_law"), real), program.first
    words = {"name": name, "NAME": name.upper(), "real": real}
    words |= {"n": str(len(program.observed)), "m": str(len(actuators))}
    extras = [*_extras(program, words)]
    header = c.HEADER.format(
        **words,
        observations=", ".join(map(_comment, program.observed)),
        actions=_ranges(actuators.limits),
        safe=_numbers(safe),
        dt=policy.spec.dt,  # type: ignore[attr-defined]
        codes=", ".join(f"{name.upper()}_{code.name}" for code in Code),
        size=2 * len(first) + generated.reals,
        extras="".join(text for text, _ in extras),
    )
    low, high = _inwards(actuators.low, 1, real), _inwards(actuators.high, -1, real)
    source = c.SOURCE.format(
        **words,
        generated=generated,
        first=_numbers(np.trim_zeros(first, "b") if first.any() else [0], real),
        kept=len(first),
        low=_numbers(low, real),
        high=_numbers(high, real),
        safe=_numbers(safe.clip(low, high), real),
        applied=program.start(program.decision.applied),
        extras="".join(text for _, text in extras),
    )
    return header, source


def _extras(program: Program, words: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """What only some programs add to the header and to the source."""

    def both(header: str, source: str, register: Register, **more: Any) -> tuple[str, str]:
        more |= words | {"start": program.start(register), "g": len(register.ranges)}
        return header.format(**more), source.format(**more)

    if goal := program.decision.goal:
        low, high = (_numbers(x, words["real"]) for x in zip(*goal.ranges.values(), strict=True))
        yield both(
            c.GOAL_HEADER, c.GOAL_SOURCE, goal, goals=_ranges(goal.ranges), low=low, high=high
        )
    for what, width, bad, test in c.SERIES:
        if series := program.registers.named(what):
            steps, names = (
                (len(series.first) - 1) // len(series.ranges),
                map(_comment, series.ranges),
            )
            own = {"what": what, "WIDTH": width, "bad": bad, "test": test, "steps": steps}
            yield both(c.SERIES_HEADER, c.SERIES_SOURCE, series, names=", ".join(names), **own)
            if what == "reference":
                yield both(c.HELD_HEADER, c.HELD_SOURCE, series)
    if wanted := program.registers.named("wanted"):
        yield both(c.WANTED_HEADER, c.WANTED_SOURCE, wanted)
    if warnings := program.registers.named("warnings"):
        flags = ", ".join(f"{words['NAME']}_{flag.name} = {flag.value}" for flag in Caution)
        yield both(c.WARNINGS_HEADER, c.WARNINGS_SOURCE, warnings, flags=flags, count=len(Caution))


def _inwards(limits: Array, side: int, real: str) -> Array:
    """The nearest numbers of the type `real` that lie on this `side` (±1) of `limits`."""
    rounded: Any = limits.astype(np.float32 if real == "float" else np.float64)
    return np.where(side * (rounded - limits) < 0, np.nextafter(rounded, side * np.inf), rounded)


def _numbers(values: Iterable[float], real: str = "double") -> str:
    suffix = "f" * (real == "float")
    return ", ".join("NAN" if np.isnan(x) else f"{float(x)!r}{suffix}" for x in values)


def _ranges(ranges: Mapping[str, tuple[float, float]]) -> str:
    return ", ".join(f"{_comment(name)} in [{_numbers(ranges[name])}]" for name in ranges)


def _comment(text: str) -> str:
    """A user's name, with a dot for each character that could end a comment or a line."""
    return re.sub(r"[^\w ()\[\],.+-]", ".", text)

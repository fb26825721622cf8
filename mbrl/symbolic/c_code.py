"""A policy as one C file and its header. CasADi generates the arithmetic in it."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from mbrl.core.errors import Array, InputError, check_names
from mbrl.core.storage import PathLike, write_atomically
from mbrl.policies.base import Policy
from mbrl.policies.light import Code
from mbrl.symbolic.c_text import Generated
from mbrl.symbolic.program import Program
from mbrl.system.actuators import Actuators, SafeAction

HEADER = """\
/* A policy from mbrl-control. It is C99, needs only math.h, and allocates nothing.
 *
 * observation: {observations}
 * action:      {actions}
 * safe action: {safe}
 */
#ifndef {NAME}_H
#define {NAME}_H

#ifdef __cplusplus
extern "C" {{
#endif

#define {NAME}_OBSERVATIONS {n}
#define {NAME}_ACTIONS {m}
#define {NAME}_PERIOD {dt!r} /* [s] from one step to the next */

/* What a step returns. With any but OK the action is the safe one. */
enum {{ {codes} }};

/* All that it remembers, and its working space. */
typedef struct {{ {real} values[{size}]; }} {name}_memory;

/* Call this before the first step, and before each new run. */
void {name}_reset({name}_memory *memory);

/* One control step. The action is finite and inside its limits, whatever the observation. */
int {name}_step({name}_memory *memory, const {real} observation[{n}], {real} action[{m}]);

/* If the motors got another action than the last step's, say so before the next. */
void {name}_applied({name}_memory *memory, const {real} action[{m}]);
{goal}
#ifdef __cplusplus
}}
#endif

#endif
"""

GOAL_HEADER = """
/* Move the goals until the next reset: {goals}.
 * Outside those ranges it changes nothing, and returns 0. */
#define {NAME}_GOALS {g}
int {name}_set_goal({name}_memory *memory, const {real} goal[{g}]);
"""

SOURCE = """\
/* A policy from mbrl-control: see {name}.h. The interface is at the end of this file. */
#include "{name}.h"

#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "Compile this file without -ffast-math, which removes the checks for NaN."
#endif

{generated.text}
void {name}_reset({name}_memory *memory) {{
  static const {real} first[{kept}] = {{{first}}};
  for (int i = 0; i < {kept}; i++) memory->values[i] = first[i];
}}

int {name}_step({name}_memory *memory, const {real} observation[{n}], {real} action[{m}]) {{
  static const {real} low[] = {{{low}}}, high[] = {{{high}}};
  {real} code, wanted[{m}], *next = memory->values + {kept};
  int integers[{generated.integers}];
  const {real} *inputs[{generated.inputs}] = {{observation, memory->values}};
  {real} *outputs[{generated.outputs}] = {{wanted, &code, next}};
  {name}_law(inputs, outputs, integers, next + {kept}, 0);
  for (int i = 0; i < {kept}; i++) memory->values[i] = next[i];
  for (int i = 0; i < {m}; i++)  /* rounding must not carry it past a limit */
    action[i] = wanted[i] < low[i] ? low[i] : wanted[i] > high[i] ? high[i] : wanted[i];
  return (int)code;
}}

void {name}_applied({name}_memory *memory, const {real} action[{m}]) {{
  for (int i = 0; i < {m}; i++) memory->values[{applied} + i] = action[i];
}}
{goal}"""

GOAL_SOURCE = """
int {name}_set_goal({name}_memory *memory, const {real} goal[{g}]) {{
  static const {real} low[] = {{{low}}}, high[] = {{{high}}};
  for (int i = 0; i < {g}; i++) if (!(low[i] <= goal[i] && goal[i] <= high[i])) return 0;
  for (int i = 0; i < {g}; i++) memory->values[{start} + i] = goal[i];
  return 1;
}}
"""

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
        actuators = Actuators(actuators.limits, safe_action)
    program = Program.of(policy, actuators.resting_action)
    safe = actuators.safe_action("The C code must answer a NaN")
    generated, first = Generated.of(program.law(f"{name}_law"), real), program.first
    words = {"name": name, "NAME": name.upper(), "real": real}
    words |= {"n": str(len(program.observed)), "m": str(len(actuators))}
    goal_header = goal_source = ""
    if (goal := program.decision.goal) is not None:
        low, high = (_numbers(side, real) for side in zip(*goal.ranges.values(), strict=True))
        goal_header = GOAL_HEADER.format(**words, g=len(goal.ranges), goals=_ranges(goal.ranges))
        goal_source = GOAL_SOURCE.format(
            **words, g=len(goal.ranges), low=low, high=high, start=program.start(goal)
        )
    header = HEADER.format(
        **words,
        observations=", ".join(map(_comment, program.observed)),
        actions=_ranges(actuators.limits),
        safe=_numbers(safe),
        dt=policy.spec.dt,  # type: ignore[attr-defined]
        codes=", ".join(f"{name.upper()}_{code.name}" for code in Code),
        size=2 * len(first) + generated.reals,
        goal=goal_header,
    )
    source = SOURCE.format(
        **words,
        generated=generated,
        first=_numbers(np.trim_zeros(first, "b") if first.any() else [0], real),
        kept=len(first),
        low=_numbers(_inwards(actuators.low, 1, real), real),
        high=_numbers(_inwards(actuators.high, -1, real), real),
        applied=program.start(program.decision.applied),
        goal=goal_source,
    )
    return header, source


def _inwards(limits: Array, side: int, real: str) -> Array:
    """The nearest numbers of the type `real` that lie on this `side` (±1) of `limits`."""
    rounded = limits.astype(np.float32 if real == "float" else np.float64)
    return np.where(side * (rounded - limits) < 0, np.nextafter(rounded, side * np.inf), rounded)


def _numbers(values: Iterable[float], real: str = "double") -> str:
    suffix = "f" * (real == "float")
    return ", ".join(f"{float(value)!r}{suffix}" for value in values)


def _ranges(ranges: Mapping[str, tuple[float, float]]) -> str:
    return ", ".join(f"{_comment(name)} in [{_numbers(ranges[name])}]" for name in ranges)


def _comment(text: str) -> str:
    """A user's name, with a dot for each character that could end a comment or a line."""
    return re.sub(r"[^\w ()\[\],.+-]", ".", text)

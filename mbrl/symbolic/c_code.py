"""A policy as one C file and its header. CasADi generates the arithmetic in it."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import casadi
import numpy as np

from mbrl.core.errors import InputError
from mbrl.core.storage import PathLike, write_atomically
from mbrl.policies.base import Policy, StatePolicy
from mbrl.policies.decoded import DecodedPolicy
from mbrl.policies.network import NetworkPolicy
from mbrl.symbolic.policies import Code, translate
from mbrl.symbolic.registers import Register, Registers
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

typedef struct {{ double values[{size}]; }} {name}_memory;

/* Call this before the first step, and before each new run. */
void {name}_reset({name}_memory *memory);

/* One control step. The action is finite and inside its limits, whatever the observation. */
int {name}_step({name}_memory *memory, const double observation[{n}], double action[{m}]);

/* If the motors got another action than the last step's, say so before the next. */
void {name}_applied({name}_memory *memory, const double action[{m}]);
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
int {name}_set_goal({name}_memory *memory, const double goal[{g}]);
"""

SOURCE = """\
/* A policy from mbrl-control: see {name}.h. The interface is at the end of this file. */
#include "{name}.h"

#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "Compile this file without -ffast-math, which removes the checks for NaN."
#endif

{generated}
void {name}_reset({name}_memory *memory) {{
  static const {name}_memory first = {{{{{first}}}}};
  *memory = first;
}}

int {name}_step({name}_memory *memory, const double observation[{n}], double action[{m}]) {{
  {name}_memory next;
  double code, work[{work}];
  const double *inputs[{inputs}] = {{observation, memory->values}};
  double *outputs[{outputs}] = {{action, &code, next.values}};
  {name}_law(inputs, outputs, 0, work, 0);
  *memory = next;
  return (int)code;
}}

void {name}_applied({name}_memory *memory, const double action[{m}]) {{
  for (int i = 0; i < {m}; i++) memory->values[{applied} + i] = action[i];
}}
{goal}"""

GOAL_SOURCE = """
int {name}_set_goal({name}_memory *memory, const double goal[{g}]) {{
  static const double low[] = {{{low}}}, high[] = {{{high}}};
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


def write_c(policy: Policy, path: PathLike, safe_action: SafeAction | None = None) -> None:
    """Write `path`, which is NAME.c, and NAME.h beside it. Every C name starts with NAME.

    `safe_action` replaces the spec's, and is needed where that has none.
    """
    path = Path(path)
    if path.suffix != ".c" or path.stem != c_name(path.stem):
        raise InputError(
            f"{path.name} must end with .c, and be a name in C that no system header has, with "
            f"underscores only singly and inside it, such as {c_name(path.stem)}.c."
        )
    header, source = _program(policy, path.stem, safe_action)
    write_atomically(path.with_suffix(".h"), header.encode())
    write_atomically(path, source.encode())


def c_name(text: str) -> str:
    """The nearest identifier to `text` that C, C++ and CasADi all leave to their users."""
    name = "_".join(re.findall("[A-Za-z0-9]+", text)) or "policy"
    return f"policy_{name}" if name[0].isdigit() or _SYSTEM_HEADERS.fullmatch(name) else name


def _program(policy: Policy, name: str, safe_action: SafeAction | None) -> tuple[str, str]:
    """The texts of the header and of the source."""
    actuators = policy.actuators
    if safe_action is not None:
        actuators = Actuators(actuators.limits, safe_action)
    observed = _observed(policy)
    observation, registers = casadi.SX.sym("observation", len(observed)), Registers()
    decision = translate(policy, observation, registers, actuators.resting_action)
    safe = actuators.safe_action("The C code must answer a NaN")
    before, after = (
        casadi.vertcat(*(getattr(part, when) for part in registers.parts))
        for when in ("before", "after")
    )
    outputs = [casadi.densify(part) for part in (decision.action, decision.code, after)]
    law = casadi.Function(f"{name}_law", [observation, before], outputs, {"cse": True})
    generator = casadi.CodeGenerator(f"{name}_law", {"with_export": False, "casadi_int": "int"})
    generator.add(law)

    def start(register: Register) -> int:
        place = [part is register for part in registers.parts].index(True)
        return sum(len(part.first) for part in registers.parts[:place])

    words = {"name": name, "NAME": name.upper(), "n": len(observed), "m": len(actuators)}
    goal_header = goal_source = ""
    if decision.goal is not None:
        network = policy.policy if isinstance(policy, DecodedPolicy) else policy
        assert isinstance(network, NetworkPolicy)
        ranges = network.setpoints.ranges
        low, high = map(_numbers, zip(*ranges.values(), strict=True))
        goal_header = GOAL_HEADER.format(**words, g=len(ranges), goals=_ranges(ranges))
        goal_source = GOAL_SOURCE.format(
            **words, g=len(ranges), low=low, high=high, start=start(decision.goal)
        )
    header = HEADER.format(
        **words,
        observations=", ".join(map(_comment, observed)),
        actions=_ranges(actuators.limits),
        safe=_numbers(safe),
        dt=policy.spec.dt,  # type: ignore[attr-defined]
        codes=", ".join(f"{name.upper()}_{code.name}" for code in Code),
        size=before.numel(),
        goal=goal_header,
    )
    source = SOURCE.format(
        **words,
        generated=generator.dump(),
        first=_numbers(np.concatenate([part.first for part in registers.parts])),
        work=law.sz_w(),
        inputs=law.sz_arg(),
        outputs=law.sz_res(),
        applied=start(decision.applied),
        goal=goal_source,
    )
    return header, source


def _observed(policy: Policy) -> list[str]:
    """The names of what the rig measures."""
    if isinstance(policy, StatePolicy):
        return [name for name in policy.spec.states if name not in policy.memory.derived]
    return list(policy.spec.states) if isinstance(policy, DecodedPolicy) else []


def _numbers(values: Iterable[float]) -> str:
    return ", ".join(repr(float(value)) for value in values)


def _ranges(ranges: Mapping[str, tuple[float, float]]) -> str:
    return ", ".join(f"{_comment(name)} in [{_numbers(ranges[name])}]" for name in ranges)


def _comment(text: str) -> str:
    """A user's name, with a dot for each character that could end a comment or a line."""
    return re.sub(r"[^\w ()\[\],.+-]", ".", text)

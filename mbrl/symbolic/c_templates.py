"""The hand-written parts of an exported header and its source."""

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
{extras}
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
  static const {real} low[] = {{{low}}}, high[] = {{{high}}}, safe[] = {{{safe}}};
  {real} code, wanted[{m}], *next = memory->values + {kept};
  int integers[{generated.integers}];
  const {real} *inputs[{generated.inputs}] = {{observation, memory->values}};
  {real} *outputs[{generated.outputs}] = {{wanted, &code, next}};
  if ({name}_law(inputs, outputs, integers, next + {kept}, 0)) {{  /* its solver gave up */
    for (int i = 0; i < {m}; i++) action[i] = memory->values[{applied} + i] = safe[i];
    return {NAME}_BAD_ACTION;
  }}
  for (int i = 0; i < {kept}; i++) memory->values[i] = next[i];
  for (int i = 0; i < {m}; i++)  /* rounding must not carry it past a limit */
    action[i] = wanted[i] < low[i] ? low[i] : wanted[i] > high[i] ? high[i] : wanted[i];
  return (int)code;
}}

void {name}_applied({name}_memory *memory, const {real} action[{m}]) {{
  for (int i = 0; i < {m}; i++) memory->values[{applied} + i] = action[i];
}}
{extras}"""

GOAL_SOURCE = """
int {name}_set_goal({name}_memory *memory, const {real} goal[{g}]) {{
  static const {real} low[] = {{{low}}}, high[] = {{{high}}};
  for (int i = 0; i < {g}; i++) if (!(low[i] <= goal[i] && goal[i] <= high[i])) return 0;
  for (int i = 0; i < {g}; i++) memory->values[{start} + i] = goal[i];
  return 1;
}}
"""

# Each series' name, its width's, and what it may not hold. A forecast's NaN means "as now".
SERIES = [
    ("reference", "GOALS", "a NaN or an infinity", "!isfinite"),
    ("forecast", "CONTEXTS", "an infinity", "isinf"),
]

SERIES_HEADER = """
/* Give the {what} from the next step on, as `count` rows of: {names}.
 * The last row holds on. It reads {steps} rows at most: pass the rest of a longer one at
 * each step. With {bad} among them it changes nothing, and returns 0. */
#define {NAME}_{WIDTH} {g}
int {name}_set_{what}({name}_memory *memory, const {real} *rows, int count);
"""

SERIES_SOURCE = """
int {name}_set_{what}({name}_memory *memory, const {real} *rows, int count) {{
  {real} *window = memory->values + {start};
  if (count < 1) return 0;
  if (count > {steps}) count = {steps};
  for (int i = 0; i < count * {g}; i++) if ({test}(rows[i])) return 0;
  for (int i = 0; i < {steps} * {g}; i++) window[i] = i < count * {g} ? rows[i] : window[i - {g}];
  window[{steps} * {g}] = 0;
  return 1;
}}
"""

HELD_HEADER = """
/* The same for a goal that stays. */
int {name}_set_goal({name}_memory *memory, const {real} goal[{g}]);
"""

HELD_SOURCE = """
int {name}_set_goal({name}_memory *memory, const {real} goal[{g}]) {{
  return {name}_set_reference(memory, goal, 1);
}}
"""

WANTED_HEADER = """
/* The action that your own controller wants, from the next step on. */
void {name}_propose({name}_memory *memory, const {real} action[{m}]);
"""

WANTED_SOURCE = """
void {name}_propose({name}_memory *memory, const {real} action[{m}]) {{
  for (int i = 0; i < {m}; i++) memory->values[{start} + i] = action[i];
}}
"""

WARNINGS_HEADER = """
/* The sum of the last step's warnings. With any of them it still sent a planned action. */
enum {{ {flags} }};
int {name}_warnings(const {name}_memory *memory);
"""

WARNINGS_SOURCE = """
int {name}_warnings(const {name}_memory *memory) {{
  int sum = 0;
  for (int i = 0; i < {count}; i++) sum += (memory->values[{start} + i] != 0) << i;
  return sum;
}}
"""

"""CasADi's generated C, tidied until it is strict C99 that needs only math.h."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Self

import casadi
import numpy as np

from mbrl.symbolic.c_qp import with_interior_point

_DEFINITION = re.compile(
    r"^(?:static )?([a-z][\w *]*?[ *])(\w+)\(([^;{}]*)\) ?\{(?:[^\n]*\}\n|.*?^\}\n)", re.M | re.S
)
_TABLE = re.compile(r"^static const \w+ (\w+)\[\d+\] =[^;]*;\n", re.M)
_COMMENT = re.compile(r"^ */\*[^\n]*\*/\n", re.M)
_LITERAL = re.compile(r"(?<![\w.])(\d+\.\d*(?:e[+-]?\d+)?|\d+e[+-]?\d+)(?![\w.])")
_MATH = re.compile(
    r"\b(a?(?:sin|cos|tan)h?|atan2|exp|expm1|log|log1p|sqrt|pow|erf|hypot|fabs|fmin|fmax|fmod|"
    r"remainder|floor|ceil|copysign)\("
)
_EDITS = [
    (r"(#define casadi_(?:nan|inf)) (\w+)", r"\1 ((casadi_real)\2)"),
    (r"#include <std(arg|io)\.h>\n", ""),
    (r"^struct casadi_(qr)?qp_\w+ \{.*?^\};\n", ""),
    # After its last iteration, SQP would linearise once more for nothing.
    (
        r"(casadi_clear\(d->dx, \d+\);\s*while \()1(\) \{.*?iter_count >= (\d+)\) break;)",
        r"\1iter_count < \3\2",
    ),
    # A product never overlaps its factors, and is twice as fast if the compiler knows that.
    (r"(void casadi_mtimes\w*\([^)]*casadi_real\*) z\b", r"\1 restrict z"),
    # SQP's state lasts for one call, so it can be local, and two controllers can run at once.
    (r"(struct casadi_sqpmethod_data)\* d=&\w+\[mem\];", r"\1 state, *d=&state;"),
    (r"casadi_f\d+_checkout\(\);", "0;"),
    (r"casadi_f\d+_release\(mid\);", ""),
    (r"static [\w ]+ casadi_f\d+_(mem|unused_stack|ref)(_counter = -?\d|\[\w+\]);\n", ""),
]
FLOAT_RANGE = 1e-30, 1e30  # of constants: those beyond it only stand for "tiny" and "huge"


@dataclass(frozen=True)
class Generated:
    """The `text` of a function, and the sizes of the four work arrays that it must be given."""

    text: str
    inputs: int
    outputs: int
    integers: int
    reals: int

    @classmethod
    def of(cls, function: casadi.Function, real: str) -> Self:
        """`real` is "double" or "float"."""
        options = {"with_export": False, "casadi_int": "int", "casadi_real": real, "verbose": False}
        generator = casadi.CodeGenerator(function.name(), options)
        generator.add(function)
        text = with_interior_point(_COMMENT.sub("", generator.dump()))
        sizes = (re.findall(rf"\*sz_{x} = (\d+);", text)[-1] for x in ("arg", "res", "iw", "w"))
        inputs, outputs, integers, reals = (max(int(size), 1) for size in sizes)
        for pattern, replacement in _EDITS:
            text = re.sub(pattern, replacement, text, flags=re.M | re.S)
        text = _pruned(text, function.name())
        return cls(in_float(text) if real == "float" else text, inputs, outputs, integers, reals)


def in_float(text: str) -> str:
    """One `double` constant or function would draw a whole expression into software arithmetic."""

    def literal(match: re.Match[str]) -> str:
        value = float(match[1])
        return f"{np.float32(value and np.clip(value, *FLOAT_RANGE)):.8e}f"

    return _MATH.sub(r"\1f(", _LITERAL.sub(literal, text))


def _pruned(text: str, entry: str) -> str:
    """With only what `entry` needs, and each function static and using its parameters."""
    bodies = {match[2]: match[0] for match in _DEFINITION.finditer(text)}
    needed, waiting = set(), [entry]
    while waiting:
        needed.add(name := waiting.pop())
        waiting += {*re.findall(r"\b(casadi_\w+)\(", bodies[name])} & bodies.keys() - needed

    def tidy(match: re.Match[str]) -> str:
        if match[2] not in needed:
            return ""
        head, _, body = match[0].removeprefix("static ").partition("{")
        names = re.findall(r"[ *](\w+)\s*(?:,|$)", match[3])
        unused = (name for name in names if not re.search(rf"(?<![.>])\b{name}\b", body))
        return f"static {head}{{{''.join(f' (void){name};' for name in unused)}{body}"

    text = _DEFINITION.sub(tidy, text)
    uses = Counter(re.findall(r"\bcasadi_\w+", re.sub(r"#define .*", "", text)))
    text = _TABLE.sub(lambda match: match[0] * (uses[match[1]] > 1), text)
    text = re.sub(r"#define (casadi_\w+) CASADI_PREFIX.*\n", "", text)  # all of them are static
    text = re.sub(r"#ifdef CASADI_CODEGEN_PREFIX.*?#endif\n", "", text, flags=re.S)
    return re.sub(r"\n{3,}", "\n\n", text)

"""Links CasADi's interior-point QP solver, ipqp, into generated C.

CasADi generates C for its active-set solver qrqp alone, which stalls on plans with limits on both
states and rates. ipqp is among the same C runtime's headers, under the MIT-0 licence. So a program
is generated with qrqp, and each call of that is then pointed at ipqp.
"""

import re
from pathlib import Path

import casadi
import numpy as np

_QP = re.compile(
    r"^(static int \w+\([^)]*\)) \{\n(?:(?!^\}).)*?casadi_qrqp_setup\(&p\);.*?^\}\n", re.M | re.S
)

# ipqp asks its caller for each product, factorisation and solve.
_CALLER = """\
{head} {{
  static const casadi_int sp_kkt[] = {{{sp_kkt}}};
  static const casadi_int sp_lt[] = {{{sp_lt}}};
  static const casadi_int order[] = {{{order}}};
  struct casadi_ipqp_prob p;
  struct casadi_ipqp_data d;
  casadi_real *kkt = w, *lt = kkt + {n_kkt}, *pivots = lt + {n_lt}, *spare = pivots + {nz};
  casadi_real {room}*state = {state};
  casadi_ipqp_setup(&p, {nx}, {na});
  p.max_iter = {max_iter};
  p.pr_tol = p.du_tol = p.co_tol = p.mu_tol = {constr_viol_tol};
  d.prob = &p;
  casadi_ipqp_init(&d, &iw, &state);
  casadi_ipqp_bounds(&d, arg[1], arg[5], arg[6], arg[3], arg[4]);
  casadi_ipqp_guess(&d, 0, 0, 0);
  while (casadi_ipqp(&d)) {{
    if (d.task == IPQP_MV) {{
      casadi_mv(arg[0], {sp_h}, d.z, d.rz, 0);
      casadi_mv(arg[2], {sp_a}, d.lam + {nx}, d.rz, 1);
      casadi_mv(arg[2], {sp_a}, d.z, d.rz + {nx}, 0);
    }} else if (d.task == IPQP_FACTOR) {{
      casadi_kkt(sp_kkt, kkt, {sp_h}, arg[0], {sp_a}, arg[2], d.S, d.D, spare, iw);
      casadi_ldl(sp_kkt, kkt, sp_lt, lt, pivots, order, spare);
    }} else if (d.task == IPQP_SOLVE) {{
      casadi_ldl_solve(d.linsys, 1, sp_lt, lt, pivots, order, spare);
    }}
  }}
  casadi_ipqp_solution(&d, res[0], res[3], res[2]);
  return 0;
}}
"""
_STATE = 18  # vectors, of an entry for each unknown and each row, that ipqp keeps


def with_interior_point(text: str) -> str:
    """Each row of a QP must have an unknown of its own, which is the last that it involves."""
    if (first := _QP.search(text)) is None:
        return text
    later = _QP.sub(lambda match: _caller(match, text), text[first.start() :])
    return text[: first.start()] + _runtime() + later


def _caller(qp: re.Match[str], text: str) -> str:
    words = dict(re.findall(r"\.(sp_h|sp_a|max_iter|constr_viol_tol) = (\S+);", qp[0]))
    h, a = (_sparsity(words[name], text) for name in ("sp_h", "sp_a"))
    (na, nx), kkt = a.shape, casadi.Sparsity.kkt(h, a, True, True)
    # From the last unknown to the first, each with its row: on a path, the Riccati recursion.
    own = np.zeros(na)
    np.maximum.at(own, *a.get_triplet())
    order = np.argsort(-np.append(np.arange(nx), own), kind="stable").tolist()
    lt = kkt.sub(order, order)[0].ldl(False)[0]
    nz = nx + na
    given = casadi.conic("qp", "qrqp", {"h": h, "a": a}, {"print_header": False}).sz_w()
    fits = kkt.nnz() + lt.nnz() + (2 + _STATE) * nz <= given
    tables = {"sp_kkt": _compressed(kkt), "sp_lt": _compressed(lt), "order": order}
    return _CALLER.format(
        **words,
        **{name: ", ".join(map(str, table)) for name, table in tables.items()},
        **{"head": qp[1], "nx": nx, "na": na, "nz": nz, "n_kkt": kkt.nnz(), "n_lt": lt.nnz()},
        room="" if fits else f"room[{_STATE * nz}], ",
        state=f"spare + {nz}" if fits else "room",
    )


def _sparsity(name: str, text: str) -> casadi.Sparsity:
    (table,) = re.findall(rf"casadi_int {name}\[\d+\] =\s*\{{([^}}]*)\}}", text)
    return casadi.Sparsity.compressed([*map(int, table.split(","))])


def _compressed(sparsity: casadi.Sparsity) -> list[int]:
    return [*sparsity.shape, *sparsity.colind(), *sparsity.row()]


def _runtime() -> str:
    """The headers' templates as C, as CasADi's generator turns them."""
    folder = Path(casadi.__file__).parent / "include" / "casadi" / "core" / "runtime"
    source = "".join((folder / f"casadi_{x}.hpp").read_text() for x in ("ldl", "kkt", "ipqp"))
    rules = re.findall(r'// C-REPLACE "(.*)" "(.*)"', source)
    parts = re.split(r"// SYMBOL ", source)[1:]
    source = "".join(f"//{part}" for part in parts if not re.match(r'"\w*(print|status)', part))
    source = re.sub(r" *//.*|template<.*|std::(?=sqrt)", "", source)
    for old, new in rules:
        source = re.sub(rf"(?<!\w){re.escape(old)}", new, source)
    source = re.sub(r"\n\s*\n", "\n", re.sub(r"\bT1\b", "casadi_real", source))
    early = re.findall(r"^\w+ casadi_ipqp_(?:sigma|corrector_prepare)\([^)]*\)", source, re.M)
    start = source.index("void casadi_ipqp_init")  # those two are used before they are defined
    return source[:start] + "".join(f"static {head};\n" for head in early) + source[start:]

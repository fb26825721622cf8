import gc

import numba
import pytest

from mbrl.core.compiling import compiled


def fresh_dispatcher():
    def double(x):
        return 2 * x

    return compiled(double)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda b: b[: len(b) // 2], lambda b: bytes(len(b))],
    ids=["empty", "cut", "zeroed"],
)
def test_a_damaged_cache_is_compiled_again_and_repaired(tmp_path, monkeypatch, suffix, damage):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    fresh_dispatcher()(1.0)
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    for hits in 0, 1:
        double = fresh_dispatcher()
        assert double(1.5) == 3
        assert double.stats.cache_hits.total() == hits


def test_the_garbage_collector_runs_again_after_a_failed_compilation():
    with pytest.raises(numba.TypingError):
        fresh_dispatcher()(None)
    assert gc.isenabled()

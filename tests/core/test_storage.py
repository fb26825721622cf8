import json
import os
import pickle
import stat

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import mbrl
from controllers import load
from mbrl.core.storage import DEEPEST, FORMAT_VERSION
from mbrl.core.tables import save_csv

EPISODE = mbrl.Episode(np.arange(12.0).reshape(6, 2), np.ones((5, 1)), np.zeros(5), True)


def forged(root=None, version=1):
    text = root if isinstance(root, str) else json.dumps(root)
    header = {"format": "mbrl-control", "version": str(version), "root": text}
    return safetensors.numpy.save({}, header)


@given(
    names=st.lists(st.text(min_size=1), min_size=2, max_size=4, unique=True),
    dt=st.floats(1e-9, 1e9),
)
def test_any_names_survive(tmp_path_factory, names, dt):
    spec = mbrl.SystemSpec(names[1:], {names[0]: (-1, 2)}, dt, state_limits={names[1]: (0, np.inf)})
    spec.save(path := tmp_path_factory.getbasetemp() / "spec.mbrl")
    assert load(path) == spec


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "cut short, damaged or not from"),
        (b"t,x\n0,1\n", "cut short, damaged or not from"),
        (pickle.dumps({"a": 1}), "cut short, damaged or not from"),
        (safetensors.numpy.save({"w": np.ones(2)}), "didn't write it"),
        (forged(version=FORMAT_VERSION + 1), "newer than this release"),
        (forged({"kind": "Popen", "state": {"dict": {"args": "true"}}}), "unknown to this release"),
        (forged(version=2), "damaged"),
        (forged("[" * (DEEPEST + 1) + "]" * (DEEPEST + 1)), "limit of 200 levels"),
        (forged("[" * 10**5 + "]" * 10**5), "limit of 200 levels"),
    ],
    ids=["empty", "text", "pickle", "weights", "newer", "other class", "bare", "deep", "abyss"],
)
def test_a_foreign_file_is_refused_by_name(tmp_path, content, message):
    (tmp_path / "odd.mbrl").write_bytes(content)
    with pytest.raises(mbrl.InputError, match=f"odd.mbrl.*{message}"):
        load(tmp_path / "odd.mbrl")


def test_a_file_cut_anywhere_is_refused_by_name(tmp_path):
    EPISODE.save(path := tmp_path / "cut.mbrl")
    whole = path.read_bytes()
    for length in range(0, len(whole), 7):
        path.write_bytes(whole[:length])
        with pytest.raises(mbrl.InputError, match=r"cut\.mbrl.*cut short"):
            load(path)


def test_no_flipped_bit_goes_unnoticed(tmp_path):
    EPISODE.save(path := tmp_path / "worn.mbrl")
    whole = path.read_bytes()
    for place in range(len(whole)):
        path.write_bytes(
            whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :]
        )
        with pytest.raises(mbrl.InputError, match=r"worn\.mbrl"):
            load(path)


@pytest.mark.parametrize(
    "damage",
    [
        {},
        {b'"version":"2"': b'"version":"1"'},
        {b'"version":"2"': b'"version":"0"'},
        {b'"version":"2"': b'"version":"1"', b"sha256": b"sha257"},
    ],
)
def test_zeroed_bytes_are_found_whatever_the_version_says(tmp_path, damage):
    mbrl.Episode(np.ones((101, 2)), np.ones((100, 1))).save(path := tmp_path / "worn.mbrl")
    content = path.read_bytes()[:-512] + bytes(512)
    for before, after in damage.items():
        assert before in content
        content = content.replace(before, after)
    path.write_bytes(content)
    with pytest.raises(mbrl.InputError, match="damaged: its contents don't match"):
        load(path)


@given(
    arrays(
        st.sampled_from(["<f8", ">f8", "<f4", ">i4", "u1", "?"]),
        array_shapes(min_dims=0, min_side=0),
    )
)
def test_any_array_matches_its_checksum(tmp_path_factory, array):
    path = tmp_path_factory.getbasetemp() / "array.mbrl"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mbrl.Episode, "state", lambda _: {"array": array.T})
        patch.setattr(mbrl.Episode, "restore", lambda state: state["array"])
        EPISODE.save(path)
        np.testing.assert_array_equal(load(path), array.T)


def test_a_header_at_the_depth_limit_opens(tmp_path):
    (tmp_path / "deep.mbrl").write_bytes(forged(text := "[" * DEEPEST + "]" * DEEPEST))
    assert load(tmp_path / "deep.mbrl") == json.loads(text)


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX links and modes")
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_saving_keeps_a_link_and_a_mode(tmp_path, mode):
    real, link, plain = (tmp_path / name for name in ("real.mbrl", "link.mbrl", "plain"))
    link.symlink_to(real.name)
    plain.touch()
    mbrl.Episode([[0], [1]], [[0]]).save(link)
    assert real.stat().st_mode == plain.stat().st_mode
    real.chmod(mode)
    EPISODE.save(link)
    assert link.is_symlink()
    assert stat.S_IMODE(real.stat().st_mode) == mode
    assert np.array_equal(load(real).observations, EPISODE.observations)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    EPISODE.save(path := tmp_path / "kept.mbrl")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        mbrl.Episode([[0], [1]], [[0]]).save(path)
    assert np.array_equal(load(path).observations, EPISODE.observations)
    assert list(tmp_path.iterdir()) == [path]


def test_own_code_is_asked_for_again(tmp_path):
    spec = mbrl.SystemSpec(["x"], {"u": (-1, 1)}, 0.1)
    mbrl.FunctionPolicy(spec, np.sin).save(path := tmp_path / "policy.mbrl")
    with pytest.raises(mbrl.InputError, match=r"load\(path, policy=\.\.\.\)"):
        load(path)
    assert load(path, policy=np.sin)([0.5]) == np.sin(0.5)


def test_text_in_a_table_is_no_formula(tmp_path):
    table = mbrl.history_table([mbrl.Trial(1, 5, cost=-2, note="=1+1", details={"@a": 1})])
    save_csv(tmp_path / "history.csv", table)
    header, row = (line.split(",") for line in (tmp_path / "history.csv").read_text().splitlines())
    assert (header[-1], row[header.index("note")], row[header.index("cost")]) == (
        "'@a",
        "'=1+1",
        "-2",
    )

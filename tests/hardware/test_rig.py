from pathlib import Path

import pytest

import mbrl

TEXT = (Path(__file__).parents[2] / "examples" / "hardware_rig.toml").read_text()


def test_a_file_gives_the_spec_the_cost_and_the_settings(tmp_path):
    text = "\ufeff" + TEXT + '[log]\ntime = "clock"\n[learner]\nseed = 3\n'
    (tmp_path / "rig.toml").write_text(text, "utf-8", newline="\r\n")
    rig = mbrl.read_rig(tmp_path / "rig.toml")
    assert (rig.spec.states, rig.spec.actions) == (("theta", "omega"), {"torque": (-2, 2)})
    assert isinstance(rig.cost, mbrl.SaturatingCost) and rig.cost.goal == {"theta": 3.14159}
    assert (rig.log, rig.learner) == ({"time": "clock"}, {"seed": 3})


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("dt = 0.05", "dt = 0,05", "line 4"),
        ("dt = 0.05", "", "`dt` is missing"),
        ("dt = 0.05", 'dt = "50 ms"', "dt must be a finite number"),
        ("angles", "angels", "Unknown name 'angels'.*angles"),
        ("{ torque = [-2.0, 2.0] }", "[-2.0, 2.0]", "`actions` must be a table by name"),
        ("width = { theta = 1.0 }", "", "either `width`"),
        ("goal = { theta", "goal = { phi", "Unknown name 'phi'"),
    ],
)
def test_a_mistake_is_named_with_the_file(tmp_path, right, wrong, message):
    (tmp_path / "rig.toml").write_text(TEXT.replace(right, wrong))
    with pytest.raises(mbrl.InputError, match=f"rig.toml: .*{message}"):
        mbrl.read_rig(tmp_path / "rig.toml")

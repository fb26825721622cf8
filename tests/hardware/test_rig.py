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
        ("dt = 0.05", "dt = true", "`dt` can't be true"),
        ("[-2.0, 2.0]", "[false, true]", "`actions.torque` can't be false"),
        ("theta = 3.14159", "theta = 180", "goal of 'theta' is 180.*degrees.*write 3.14159"),
        ("theta = 1.0", "theta = 30", "width of 'theta' is 30.*degrees"),
        ("omega = [-15.0, 15.0]", "theta = [-270, 270]", "limit of 'theta' is -270.*degrees"),
        ("omega = [-15.0, 15.0]", "theta = [-1, 1]", "goal is out of bounds: theta = -?3.142"),
        ("[cost]", "[learner]\nhorizon = 2.5\n[cost]", "horizon must be a whole"),
        ("[cost]", "[learner]\nexploration = 70\n[cost]", "exploration"),
        ("[cost]", "[learner]\nstart = { theta = 90 }\n[cost]", "start of 'theta' is 90"),
        ("[cost]", "[learner]\nstart = [0, 20]\n[cost]", "start is out of bounds: omega = 20"),
        ("[cost]", "[learner]\nstart_spread = { theta = 10 }\n[cost]", "spread of 'theta' is 10"),
    ],
)
def test_a_mistake_is_named_with_the_file(tmp_path, right, wrong, message):
    (tmp_path / "rig.toml").write_text(TEXT.replace(right, wrong))
    with pytest.raises(mbrl.InputError, match=f"rig.toml: .*{message}"):
        mbrl.read_rig(tmp_path / "rig.toml")


def test_limits_that_count_turns_and_a_log_without_a_clock_are_no_mistakes(tmp_path):
    text = TEXT.replace("omega = [-15.0, 15.0]", "theta = [-18.85, 18.85]")
    (tmp_path / "rig.toml").write_text(text.replace("3.14159", "9.42") + "[log]\ntime = false\n")
    rig = mbrl.read_rig(tmp_path / "rig.toml")
    assert (rig.cost.goal, rig.log) == ({"theta": 9.42}, {"time": False})

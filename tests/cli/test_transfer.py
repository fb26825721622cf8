import subprocess
import sys

import gymnasium as gym
import pandas as pd
import pytest
from PIL import Image

from controllers import load
from tests.adjustment.carts import SAVED, Cart
from tests.support import command

SOURCE = SAVED / "swing-up-source.mbrl"
CART = "TestCart-v0"
gym.register(CART, Cart)

WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["pybullet", "stable_baselines3", "distributed"]))
from controllers.cli.app import main
main()
"""


def test_the_mass_table_needs_no_extra(tmp_path):
    options = ["--policy", SOURCE, "--episodes", "1", "--trials", "1", "--out", tmp_path]
    run = [sys.executable, "-c", WITHOUT_EXTRAS, "transfer", *options]
    assert "unadjusted" in subprocess.run(run, capture_output=True, text=True, check=True).stdout
    table = pd.read_csv(tmp_path / "results.csv").set_index(["target", "trial"])
    assert len(table) == 8 and table.success["5x pole mass"].tolist() == [0, 1]
    assert load(tmp_path / table.file["5x pole mass", 1]).spec.actions == {"force": (-60, 60)}
    for name in "by_trial.png", "transfer.gif":
        with Image.open(tmp_path / name) as picture:
            assert picture.width > picture.height


def test_it_learns_the_source_of_any_plant(tmp_path):
    options = "--vary", "bias=-1.5", "--source-trials", 1, "--episodes", 1, "--out", tmp_path
    assert command("transfer", CART, *options) == 0
    returns = pd.read_csv(tmp_path / "results.csv")["return"]
    assert returns[2] > returns[0]
    assert "already holds files" in command("transfer", CART, *options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([CART], "--target or --vary"),
        (["--vary", "weight=2"], "weight"),
        (["--vary", "pole_mass=-1"], "pole_mass"),
        (["--target", CART], "observed in the same way"),
        (["--policy", "nothing.mbrl"], "no file"),
        (["Pendulum-v1", "--vary", "g=12", "--policy", SOURCE], "observations"),
        (["Pendulum-v1", "--vary", "g=12", "--cost"], "no `cost`"),
    ],
)
def test_a_mistake_is_named_before_any_work(arguments, message, tmp_path):
    assert message in command("transfer", *arguments, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()

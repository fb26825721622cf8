import pytest
import torch

import mbrl
from controllers import PILCO, MPCLearner, load
from tests.support import Sled

ABSENT = "cuda:99"


@pytest.mark.parametrize("device", [ABSENT, "mps", "meta", "gpu"])
def test_a_device_that_cannot_compute_is_refused_at_once(device):
    for make in mbrl.Ensemble, lambda device: PILCO.from_env(Sled(), device=device):
        with pytest.raises(mbrl.InputError, match=f"device '{device}' can't be used"):
            make(device=device)


def test_an_ensemble_from_a_gpu_opens_on_the_cpu(tmp_path):
    x = torch.linspace(0, 1, 20, dtype=torch.float64)[:, None]
    ensemble = mbrl.Ensemble(steps=20).fit(x, 2 * x)
    ensemble.device = ABSENT
    ensemble.save(tmp_path / "ensemble.mbrl")
    again = load(tmp_path / "ensemble.mbrl")
    assert again.device == "cpu"
    assert again.predict(x).equal(ensemble.predict(x))
    with torch.inference_mode():
        assert again.fit(x.clone(), 2 * x).predict(x).equal(ensemble.predict(x))


@pytest.mark.parametrize(("method", "most"), [(PILCO, 5000), (MPCLearner, 1000)])
def test_a_horizon_past_the_limit_is_refused(method, most):
    assert method.from_env(Sled(), horizon=most).settings.horizon == most
    with pytest.raises(mbrl.InputError, match=f"horizon can be at most {most}"):
        method.from_env(Sled(), horizon=100_000)

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import mbrl
from mbrl.models.regressors.bilinear import Bilinear
from tests.support import tensor

SIZES, POSITIONS, CHANNELS, ACTIONS = [(3, 4), (2, 2)], 16, 2, 2


def design(maps, actions, kernel):
    """The paper's regressors, one by one: (n, positions, channels, (m + 1) (kernel² + 1))."""
    offsets, rows, first = np.arange(kernel) - kernel // 2, [], 0
    for height, width in SIZES:
        for i, j in np.ndindex(height, width):
            taps = [
                maps[
                    :, first + np.clip(i + a, 0, height - 1) * width + np.clip(j + b, 0, width - 1)
                ]
                for a in offsets
                for b in offsets
            ]
            factors = [*actions.T[..., None], 1.0]
            rows.append([u * tap for u in factors for tap in [*taps, np.ones_like(taps[0])]])
        first += height * width
    return np.transpose(rows, (2, 0, 3, 1))


def inputs(rng, count):
    return rng.normal(size=(count, POSITIONS, CHANNELS)), rng.uniform(-1, 1, (count, ACTIONS))


def flat(maps, actions):
    return tensor(np.c_[maps.reshape(len(maps), -1), actions])


@pytest.mark.parametrize("shared", [True, False])
def test_it_recovers_a_known_bilinear_system(shared):
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(POSITIONS, 1 if shared else CHANNELS, 30))
    train, test = inputs(rng, 80), inputs(rng, 10)
    changes, expected = ((design(*x, 3) * weights).sum(-1) for x in (train, test))
    model = Bilinear(SIZES, CHANNELS, ACTIONS, shared=shared, ridge=1e-10)
    model.fit(flat(*train), tensor(changes).flatten(1))
    assert model.predict(flat(*test)).numpy() == pytest.approx(expected.reshape(10, -1), abs=1e-6)


@settings(max_examples=8)
@given(st.integers(0, 1000), st.booleans(), st.sampled_from([1, 3, 5]), st.integers(1, 119))
def test_a_streamed_fit_equals_dense_least_squares(seed, shared, kernel, cut):
    rng = np.random.default_rng(seed)
    train, test = inputs(rng, 120), inputs(rng, 3)
    changes = rng.normal(size=train[0].shape)
    model = Bilinear(SIZES, CHANNELS, ACTIONS, kernel, shared, ridge=1e-11)
    for part in slice(cut), slice(cut, None):
        model.accumulate(flat(*train)[part], tensor(changes[part]).flatten(1))
    actual = model.solve().predict(flat(*test)).numpy().reshape(test[0].shape)

    rows, fresh = design(*train, kernel), design(*test, kernel)
    for position in range(POSITIONS):
        for group in [[0, 1]] if shared else [[0], [1]]:
            matrix = rows[:, position, group].reshape(-1, rows.shape[-1])
            weights = np.linalg.lstsq(matrix, changes[:, position, group].ravel())[0]
            expected = fresh[:, position, group] @ weights
            assert actual[:, position, group] == pytest.approx(expected, abs=1e-4)


def test_its_memory_does_not_grow_with_the_data():
    model, sizes = Bilinear(SIZES, CHANNELS, ACTIONS), []
    for count in 2, 200:
        maps, actions = inputs(np.random.default_rng(0), count)
        model.accumulate(flat(maps, actions), tensor(maps).flatten(1))
        sizes.append([part.shape for part in model.state()["sums"]])
    assert sizes[0] == sizes[1]


def test_an_action_that_never_varied_has_no_effect():
    maps, actions = inputs(np.random.default_rng(0), 60)
    model = Bilinear(SIZES, CHANNELS, ACTIONS)
    model.fit(flat(maps, actions * [1, 0]), tensor(maps).flatten(1))
    assert not model.linearize(tensor(maps))[:, :, 1].any()


def test_what_does_not_fit_is_refused():
    with pytest.raises(mbrl.InputError, match="odd"):
        Bilinear(SIZES, CHANNELS, ACTIONS, kernel=2)
    with pytest.raises(mbrl.InputError, match="16 positions × 2 channels"):
        Bilinear(SIZES, CHANNELS, ACTIONS).fit(torch.zeros(5, 33), torch.zeros(5, 32))
    with pytest.raises(mbrl.InputError, match="32 changes"):
        Bilinear(SIZES, CHANNELS, ACTIONS).fit(torch.zeros(5, 34), torch.zeros(5, 31))

"""Giving modes the order and signs of others."""

import numpy as np
import pytest

from tests.helpers.planted import assert_same_modes, field


@pytest.mark.parametrize("by", ["patterns", "pcs"])
@pytest.mark.parametrize("is_complex", [False, True])
def test_align_takes_on_the_order_and_signs_of_the_other(by, is_complex):
    data = field() + (1j * field(seed=1) if is_complex else 0)
    modes = data.eof.fit(n_modes=4)
    phase = np.exp(0.7j) if is_complex else -1
    known = (modes.eofs * phase if by == "patterns" else modes.pcs / phase).sel(mode=[3, 1])
    aligned = modes.align(known.drop_vars("mode"), by)
    assert aligned.pcs.mode.values.tolist() == [1, 2, 3, 4]
    np.testing.assert_allclose(aligned.pcs[:, :2], modes.pcs[:, [2, 0]] / phase, atol=1e-9)
    np.testing.assert_allclose(aligned.project(data), aligned.pcs, atol=1e-9)
    np.testing.assert_allclose(aligned.north().error, modes.north().error[[2, 0, 1, 3]])
    assert_same_modes(aligned.align(modes, by), modes)

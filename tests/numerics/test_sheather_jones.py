import numpy as np
import pytest

from cellnorm.numerics.sheather_jones import sheather_jones

# R 4.2.2: bw.SJ(tan(1.4 * sin((1:n)^2)))
IN_R = dict(
    zip(
        (10, 57, 300, 2000),
        (0.845499522053327, 0.708262157567373, 0.532997062080225, 0.270815235175724),
        strict=True,
    )
)


@pytest.mark.parametrize("n", IN_R)
def test_the_bandwidth_is_rs(n):
    values = np.tan(1.4 * np.sin(np.arange(1, n + 1) ** 2))
    assert sheather_jones(values) == pytest.approx(IN_R[n], rel=1e-10)


@pytest.mark.parametrize("values", [[], [1.0], [2.0] * 20, [0.0] * 20 + [1.0]])
def test_values_without_a_spread_have_none(values):
    assert np.isnan(sheather_jones(np.array(values)))

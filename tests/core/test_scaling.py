import numpy as np

from cellnorm.core.block import Block
from cellnorm.core.scaling import Scaling


def test_logarithm_is_accurate_over_the_whole_range():
    values = (10 ** np.random.default_rng(0).uniform(-20, 20, (100, 5000))).astype(np.float32)
    result = Scaling(np.ones(100), log=True).dense(Block.of(values))
    np.testing.assert_allclose(result, np.log1p(values.astype(float)), rtol=3e-7)

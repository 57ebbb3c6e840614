import random

import numpy as np
import pytest

from kubesched.plugins.noderesources import percent


@pytest.mark.parametrize("bits", [7, 20, 45, 46, 47, 50, 56])
def test_a_percentage_is_exact_on_both_sides_of_each_whole_one(bits):
    rng = random.Random(bits)
    wholes = [2**bits - 1, *(rng.randrange(2 ** (bits - 1), 2**bits) for _ in range(200))]
    pairs = [
        (min(whole, share * whole // 100 + more), whole)
        for whole in wholes
        for share in range(101)
        for more in (0, 1)
    ]
    part, whole = np.array(pairs).T
    assert percent(part, whole, max(wholes)).tolist() == [a * 100 // b for a, b in pairs]

from decimal import Decimal

import pytest

from hami_operator.formats import FormatError
from hami_operator.formats.quantities import quantity

AMOUNTS = {
    "2": "2",
    " +.5 ": "0.5",
    "250m": "0.25",
    "1500u": "0.002",
    "1n": "0.001",
    "3k": "3000",
    "1.5Ki": "1536",
    "8Gi": "8589934592",
    "1E": "1e18",
    "1E3": "1000",
    "12e-1": "1.2",
    "-1M": "-1e6",
}


@pytest.mark.parametrize("text", AMOUNTS)
def test_a_quantity_has_the_value_that_kubernetes_gives_it(text):
    assert quantity(text) == Decimal(AMOUNTS[text])


@pytest.mark.parametrize("text", ["", "Gi", "1K", "1gi", "1 Gi", "1.2.3", "NaN", "1e999999999"])
def test_anything_else_is_no_quantity(text):
    with pytest.raises(FormatError, match="is not a quantity"):
        quantity(text)

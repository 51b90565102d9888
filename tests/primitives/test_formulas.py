"""A new element-wise primitive is refused at once if large arrays could not run it."""

import pytest

from shapetape._primitives.builders import pointwise
from shapetape._primitives.formulas import formula


def test_a_function_without_a_native_form_fails_where_it_is_defined():
    with pytest.raises(ValueError, match="logaddexp has no native form"):
        formula("soft", lambda xp, x, beta: xp.logaddexp(x * beta, 0), None)
    with pytest.raises(ValueError, match="cbrt has no native form"):
        pointwise("cbrt", None)

"""mypy's own errors about a call name a class that users know, and not the mixin that defines the method."""

import shapetape as st

st.ones(2, 3).exp(1)  # rejected statically: "exp" of "Tensor2D"

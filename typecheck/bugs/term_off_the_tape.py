"""One term of the loss is computed off the tape and then added, so that it would train nothing."""

import shapetape as st
from shapetape import nn

model, x, flipped = nn.Linear(2, 1, bias=False), st.zeros(3, 2), st.ones(3, 2)
loss = model(x.trace()).sum()

loss + model(flipped).sum()  # raises: call trace() or put_tape(x.tape) on that data
assert (loss + model(flipped.trace()).sum()).backward()[model.weight].tolist() == [[3, 3]]

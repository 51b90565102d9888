"""Rows for functions that make tensors."""

from shapetape._shapes import rules, searching
from shapetape._shapes.table.rows import function, method

function("st.zeros st.ones st.rand st.randn", lambda op, sizes: rules.checked_sizes(op, sizes), kind="real")
function("st.randint", lambda op, sizes: rules.checked_sizes(op, sizes), kind="integer")
function("st.randperm", lambda op, n: rules.checked_sizes(op, (n,)), kind="integer")
function("st.full", lambda op, shape: rules.checked_sizes(op, shape), kind="promote")
function("st.zeros_like st.ones_like st.full_like", tape="none")
method("new_zeros new_ones", lambda op, sizes: rules.checked_sizes(op, sizes), tape="none")

function(
    "st.arange",
    lambda start, end=None, step=1, inclusive=False: rules.arange(start, end, step, inclusive),
    kind="promote",
)
function("st.linspace st.logspace", lambda op, steps: rules.checked_sizes(op, (steps,)), kind="real")
function("st.eye", lambda op, n, m=None: rules.checked_sizes(op, (n, n if m is None else m)), kind="real")

function("st.rand_like st.randn_like", kind="real", tape="none")
function("st.bernoulli", kind="real")
function("st.multinomial", searching.multinomial, kind="integer")
function("st.meshgrid", searching.meshgrid, kind="promote")

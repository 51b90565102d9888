"""The CPU kernel for each kind of spec."""

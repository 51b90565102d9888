"""Finding out which Python values a function reads and writes, by following it as it is captured.

`stepping` pauses before each instruction of the user's code, and `bytecode` says what the instruction does.
`watcher` and `calls` look at its operands, and tell `outside`, which keeps the guards.
"""

"""The hash that says whether dropout keeps the element at a position, in wrapping 32-bit arithmetic.

Each round adds a random key, multiplies, and folds the high bits down. An element stays if a last product is
at least the threshold.
"""

# A multiplier and a shift. The multipliers, as signed numbers, are the golden ratio and the two of
# MurmurHash3's finaliser. Each round has its own key, so that no mask is a shifted copy of another.
ROUNDS = ((-0x61C88647, 16), (-0x7A143595, 13))
LAST_MULTIPLIER = -0x3D4D51CB


def threshold(p: float) -> int:
    """What a share `p` of all signed 32-bit numbers lies below."""
    return min(round(p * 2**32), 2**32 - 1) - 2**31


def gain(p: float) -> float:
    """The factor for what stays, which keeps the mean."""
    return 1 / (1 - p) if p < 1 else 0.0

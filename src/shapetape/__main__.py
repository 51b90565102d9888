"""`python -m shapetape`, which is the `shapetape` command."""

import sys

if __name__ == "__main__":
    if not sys.flags.safe_path:
        # Python puts the working directory first, where the user's `random.py` would be imported for ours.
        sys.path[0] = __file__
    from shapetape._command import main

    sys.exit(main())

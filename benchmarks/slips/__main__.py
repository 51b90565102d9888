"""Plants one slip at a time in correct models, and counts those that a checker stops."""

import argparse
import warnings
from pathlib import Path

from benchmarks.slips import scoring
from benchmarks.slips.judges import JUDGES
from benchmarks.slips.mutants import mutants_of
from benchmarks.slips.styles import MODELS, STYLES, restyled, source_of


def main() -> None:
    """Print the tables."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.slips", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--styles", nargs="+", choices=STYLES, default=STYLES)
    parser.add_argument("--judge", choices=JUDGES, default="mypy")
    parser.add_argument(
        "--limit", type=int, default=15, help="slips for each model; 0 finds only false errors"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--without-main", action="store_true", help="hide the code that builds and calls a model"
    )
    parser.add_argument("--missed", action="store_true", help="list the slips that get through")
    parser.add_argument("--write", type=Path, metavar="FOLDER", help="only write the correct models there")
    options = parser.parse_args()
    with_main = not options.without_main

    if options.write:
        options.write.mkdir(parents=True, exist_ok=True)
        for model in options.models:
            for style in options.styles:
                text = restyled(model, source_of(model), style, with_main)
                (options.write / f"{style}_{model}.py").write_text(text, encoding="utf-8")
        return

    with warnings.catch_warnings(action="ignore"):
        mutants = [m for model in options.models for m in mutants_of(model, options.limit, options.seed)]
    result = scoring.score(JUDGES[options.judge], options.models, mutants, options.styles, with_main)
    if options.missed:
        print(*scoring.misses(result), "", sep="\n")
    if mutants:
        print(scoring.table(result, "Model", lambda m: m.model), end="\n\n")
        print(scoring.table(result, "Slip", lambda m: m.slip.kind), end="\n\n")
        print(
            scoring.table(result, "When run", lambda m: "raises" if m.error else "wrong result"), end="\n\n"
        )
    for style, errors in result.false_errors.items():
        print(f"False errors, {style}: {len(errors)}", *errors, sep="\n")


if __name__ == "__main__":
    main()

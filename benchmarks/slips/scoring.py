"""Which mutants a judge stops, and the tables of that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from benchmarks.slips.judges import Judge
from benchmarks.slips.mutants import Mutant
from benchmarks.slips.styles import restyled, source_of


@dataclass(frozen=True)
class Verdict:
    """A mutant is stopped if the judge reports a line that it accepts in the original."""

    mutant: Mutant
    style: str
    stopped: bool


@dataclass(frozen=True)
class Score:
    """The verdicts, and each error that the judge reports in a correct model, by style."""

    verdicts: list[Verdict]
    false_errors: dict[str, list[str]]


def score(
    judge: Judge,
    models: Sequence[str],
    mutants: Sequence[Mutant],
    styles: Sequence[str],
    with_main: bool = True,
) -> Score:
    """Ask the judge, once, about the models and their mutants in these styles."""
    sources = {model: (model, source_of(model)) for model in models}
    sources |= {f"{m.model}_{number}": (m.model, m.slip.source) for number, m in enumerate(mutants)}
    programs = {
        f"{style}_{name}": restyled(model, source, style, with_main)
        for style in styles
        for name, (model, source) in sources.items()
    }
    errors = judge(programs)
    result = Score([], {style: [] for style in styles})
    for style in styles:
        for number, mutant in enumerate(mutants):
            original = f"{style}_{mutant.model}"
            new = errors[f"{original}_{number}"].keys() - errors[original].keys()
            result.verdicts.append(Verdict(mutant, style, bool(new)))
        for name in (f"{style}_{model}" for model in models):
            for line, message in errors[name].items():
                statement = programs[name].splitlines()[line - 1].strip()
                result.false_errors[style].append(f"{name}.py:{line}: {message}\n    {statement}")
    return result


def table(result: Score, title: str, row_of: Callable[[Mutant], str]) -> str:
    """The share of slips stopped in each style, in Markdown, with the mutants sorted into rows."""
    styles = list(result.false_errors)
    rows: dict[str, list[Verdict]] = {}
    for verdict in sorted(result.verdicts, key=lambda verdict: row_of(verdict.mutant)):
        rows.setdefault(row_of(verdict.mutant), []).append(verdict)
    lines = [[title, "Slips", *map(str.capitalize, styles)], ["---"] * (len(styles) + 2)]
    for row, verdicts in (rows | {"All": result.verdicts}).items():
        count = len(verdicts) // len(styles)
        stopped = (sum(v.stopped for v in verdicts if v.style == style) for style in styles)
        lines.append([row, str(count), *(f"{number / count:.0%}" if count else "" for number in stopped)])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def misses(result: Score) -> list[str]:
    """Each slip that gets through, with the styles in which it does and what happens when it runs."""
    styles: dict[Mutant, list[str]] = {}
    for verdict in result.verdicts:
        if not verdict.stopped:
            styles.setdefault(verdict.mutant, []).append(verdict.style)
    return [
        f"{m.model}.py:{m.slip.line}: {m.slip.kind}, missed in {', '.join(styles[m])}\n"
        f"    - {m.slip.before}\n    + {m.slip.after}\n    {m.error or 'runs, to another result'}"
        for m in sorted(styles, key=lambda mutant: (mutant.model, mutant.slip.line))
    ]

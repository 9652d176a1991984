"""Results in words, for a terminal."""

from builder.bench.variations import describe
from tierwheel.results import CONFIDENCE, Build, Compared, Results, Timing

COMPARED_BY = {
    Compared.RESULT: "Answers were compared by the command's `result`.",
    Compared.OUTPUT: "Answers were compared by the command's output and the files that it wrote in "
    "its folder, but for times and what varies from run to run.",
    Compared.NOTHING: "No answers were compared: the command prints and writes nothing that stays "
    'the same. Have it print what it computed, or a checksum of that, as in {"result": 42}.',
}


def heading(results: Results) -> str:
    timer = results.timed_by.replace("server CPU", "server's CPU time")
    return (
        f"{results.project} {results.version} on {results.cpu}, Python {results.python}: "
        f"{results.rounds} rounds, timed by the {timer}"
    )


def speed_table(results: Results) -> tuple[list[str], list[list[str]]]:
    header = ["BUILD", "MEDIAN", "AGAINST", "SPEED-UP", f"{CONFIDENCE:.0%} INTERVAL", "VERDICT"]
    return header, [row for build in results.builds for row in _rows(build)]


def settings_table(results: Results) -> tuple[list[str], list[list[str]]]:
    """Each build's combinations of --vary, fastest first."""
    return ["BUILD", "SETTING", "MEDIAN", ""], [
        [build.name, describe(each.env.items()), duration(each), "" if place else "best"]
        for build in results.measured
        for place, each in enumerate(build.timings)
    ]


def best_combination(results: Results) -> str:
    right = (build for build in results.measured if not build.differs)
    build = min(right, key=lambda build: build.best.median_seconds)
    return f"Best: {build.name} with {describe(build.best.env.items())}"


def duration(timing: Timing) -> str:
    seconds = timing.median_seconds
    for unit, per_second in (("s", 1), ("ms", 1e3), ("us", 1e6)):
        if seconds * per_second >= 1:
            return f"{seconds * per_second:.4g} {unit}"
    return f"{seconds * 1e9:.4g} ns"


def _rows(build: Build) -> list[list[str]]:
    if build.not_measured is not None:
        return [[build.name, "-", "-", "-", "-", f"not measured: {build.not_measured}"]]
    note = ", but its result differs" if build.differs else ""
    figures = [
        [c.against, f"{c.speedup:.2f}x", f"{c.low:.2f} to {c.high:.2f}", c.verdict + note]
        for c in build.comparisons
    ]
    first, *others = figures or [["-"] * 4]
    return [[build.name, duration(build.best), *first], *(["", "", *row] for row in others)]

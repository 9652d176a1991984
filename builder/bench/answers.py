"""The right answer of a command: its `result`, or else the part of its output that never varies."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256

from builder.bench.agreement import difference, shortened
from builder.bench.readings import Reading
from builder.toolchain.processes import CommandFailed
from tierwheel.results import Compared

# Of a longer output, all but the lines at either end count as one word. So does a longer line.
_MAX_BYTES, _END_LINES, _MAX_LINE_BYTES = 512 * 1024, 100, 64 * 1024
# Either after a word for time, or before a unit of it.
_DURATION = (
    r"(?:(?:took|elapsed|time|seconds)\W{1,3}|(?=[\d.]{1,30} ?(?:m?s|secs?|seconds)\b))"
    r"(?P<time>\d+(?:\.\d+)?(?:e-\d+)?)(?: ?(?:(?P<milli>ms)|s|secs?|seconds))?\b"
)
_WORD = re.compile(rf"(?i){_DURATION}|-?\w+(?:\.\w+)*(?:(?<=\de)[+-]\d+)?")
# A command that states its time in JSON has not thereby given an answer.
_OWN_SECONDS = re.compile(rb'(?i)"seconds"\s*:\s*[\d.e+-]+')

# A line is known by its text without the figures, and by how many like it came before. Its
# figures are the words that hold a digit, and None stands for one that varies.
_Lines = dict[tuple[str, int], list[str | None]]


class RightAnswer:
    """It is learnt from each run of `build`, and every other build is held to it."""

    def __init__(self, build: str, run_again: Callable[[], Reading], tolerance: float) -> None:
        self.build, self._run_again, self._tolerance = build, run_again, tolerance
        self._first: Reading | None = None
        self._steady: _Lines = {}
        self._has_fixed_lines = True

    @property
    def compared(self) -> Compared:
        if self._first and self._first.result is not None:
            return Compared.RESULT
        says_something = (
            any(figures) or (not figures and re.search(r"\w", text))
            for (text, _), figures in self._steady.items()
        )
        return Compared.OUTPUT if any(says_something) else Compared.NOTHING

    def learn(self, reading: Reading) -> None:
        lines = _lines_of(reading, without_times=True) if reading.result is None else {}
        if not self._first:
            self._first, self._steady = reading, lines
        if found := difference(reading.result, self._first.result, self._tolerance):
            raise CommandFailed(
                f"the command gave another result than on its first run ({found}). "
                "Seed its random numbers, or raise --tolerance",
                reading.run.tail,
            )
        self._has_fixed_lines &= list(lines) == list(self._steady)
        self._steady = {
            key: [a if self._agree(a, b) else None for a, b in zip(old, lines[key], strict=True)]
            for key, old in self._steady.items()
            if key in lines
        }

    def difference(self, reading: Reading) -> str | None:
        """How another build's run departs from it."""
        assert self._first
        if self._first.result is not None or reading.result is not None:
            return difference(reading.result, self._first.result, self._tolerance)
        lines = _lines_of(reading)
        # Earlier runs may have agreed by chance, or because the clock's minute had not changed.
        for _ in range(2):
            if self._departure(lines):
                self.learn(self._run_again())
        return self._departure(lines)

    def _departure(self, lines: _Lines) -> str | None:
        for key, expected in self._steady.items():
            if key not in lines:
                return f"the output has no line like {shortened(key[0].replace('0', '#'))}"
            for ours, theirs in zip(lines[key], expected, strict=True):
                if theirs and not self._agree(ours, theirs):
                    number = list(lines).index(key) + 1
                    return (
                        f"output line {number} has {shortened(ours or '')}, not {shortened(theirs)}"
                    )
        if self._has_fixed_lines and list(lines) != list(self._steady):
            return "the output does not have the same lines in the same order"
        return None

    def _agree(self, ours: str | None, theirs: str | None) -> bool:
        if ours and theirs and ours != theirs and "." in ours + theirs:
            with suppress(ValueError):
                return not difference(float(ours), float(theirs), self._tolerance)
        return ours == theirs


def _lines_of(reading: Reading, without_times: bool = False) -> _Lines:
    stdout = reading.run.stdout
    texts = (_OWN_SECONDS.sub(b"", stdout) if reading.own_seconds else stdout).splitlines()
    if len(stdout) > _MAX_BYTES:
        texts[_END_LINES:-_END_LINES] = [b" ".join(texts[_END_LINES:-_END_LINES])]
        texts = [t if len(t) < _MAX_LINE_BYTES else sha256(t).hexdigest().encode() for t in texts]
    lines, seen = _Lines(), Counter[str]()
    figures: list[str | None]

    def take_figure(word: re.Match[str]) -> str:
        if not re.search(r"\d", word[0]):
            return word[0]
        # A rounded time can be the same in every run of one build, and still be no answer.
        longest = reading.run.seconds * (1000 if word["milli"] else 1) + 0.5
        is_time = without_times and word["time"] and float(word["time"]) <= longest
        figures.append(None if is_time else word[0])
        return "0"

    for line in texts:
        figures = []
        text = _WORD.sub(take_figure, line.decode(errors="backslashreplace"))
        lines[text, seen[text]] = figures
        seen[text] += 1
    return lines

"""A command's right answer: its `result`, or else what never varies in its output and files."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import PurePath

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
_OUTPUT = "the output"

# A line is known by its text without the figures, and by how many like it came before. Its
# figures are the words that hold a digit, and None stands for one that varies.
_Lines = dict[tuple[str, int], list[str | None]]


class RightAnswer:
    """It is learnt from each run of `build`, and every other build is held to it."""

    def __init__(self, build: str, run_again: Callable[[], Reading], tolerance: float) -> None:
        self.build, self._run_again, self.tolerance = build, run_again, tolerance
        self._first: Reading | None = None
        # By source, which is the output or a file.
        self._steady: dict[str, _Lines] = {}
        # The sources in which lines come, go or move.
        self._unsettled: set[str] = set()

    @property
    def compared(self) -> Compared:
        if self._first and self._first.result is not None:
            return Compared.RESULT
        says_something = (
            any(figures) or (not figures and re.search(r"\w", text))
            for lines in self._steady.values()
            for (text, _), figures in lines.items()
        )
        return Compared.OUTPUT if any(says_something) else Compared.NOTHING

    def learn(self, reading: Reading) -> None:
        sources = _sources_of(reading, reading.run.seconds) if reading.result is None else {}
        if not self._first:
            self._first, self._steady = reading, sources
        if found := difference(reading.result, self._first.result, self.tolerance):
            raise CommandFailed(
                f"the command gave another result than on its first run ({found}). "
                "Seed its random numbers, or raise --tolerance",
                reading.run.tail,
            )
        # What is steady in a file that only grows was written by an earlier run.
        earlier = self._first.files
        grown = {
            path
            for path, content in reading.files.items()
            if path in earlier and content != earlier[path] and content.startswith(earlier[path])
        }
        self._steady = {
            source: self._in_common(source, sources[source])
            for source in self._steady
            if source in sources and source not in grown
        }

    def difference(self, reading: Reading) -> str | None:
        """How another build's run departs from it."""
        assert self._first
        if self._first.result is not None or reading.result is not None:
            return difference(reading.result, self._first.result, self.tolerance)
        sources = _sources_of(reading)
        # Earlier runs may have agreed by chance, or because the clock's minute had not changed.
        for _ in range(2):
            if self._departure(sources):
                self.learn(self._run_again())
        return self._departure(sources)

    def _in_common(self, source: str, lines: _Lines) -> _Lines:
        if list(lines) != list(self._steady[source]):
            self._unsettled.add(source)
        return {
            key: [a if self._agree(a, b) else None for a, b in zip(old, lines[key], strict=True)]
            for key, old in self._steady[source].items()
            if key in lines
        }

    def _departure(self, sources: dict[str, _Lines]) -> str | None:
        for source, steady in self._steady.items():
            lines, name = sources.get(source, {}), shortened(PurePath(source).name)
            for key, expected in steady.items():
                if key not in lines:
                    return f"{name} has no line like {shortened(key[0].replace('0', '#'))}"
                for ours, theirs in zip(lines[key], expected, strict=True):
                    if theirs and not self._agree(ours, theirs):
                        place = f"line {list(lines).index(key) + 1} of {name}"
                        return f"{place} has {shortened(ours or '')}, not {shortened(theirs)}"
            if source not in self._unsettled and list(lines) != list(steady):
                return f"{name} does not have the same lines in the same order"
        return None

    def _agree(self, ours: str | None, theirs: str | None) -> bool:
        if ours and theirs and ours != theirs and "." in ours + theirs:
            with suppress(ValueError):
                return not difference(float(ours), float(theirs), self.tolerance)
        return ours == theirs


def _sources_of(reading: Reading, seconds: float = -1) -> dict[str, _Lines]:
    """A time of up to `seconds` counts as a figure that varies."""
    stdout = reading.run.stdout
    output = _OWN_SECONDS.sub(b"", stdout) if reading.own_seconds else stdout
    contents = {_OUTPUT: output, **reading.files}
    return {source: _lines_of(content, seconds) for source, content in contents.items()}


def _lines_of(content: bytes, seconds: float) -> _Lines:
    texts = content.splitlines()
    if len(content) > _MAX_BYTES:
        texts[_END_LINES:-_END_LINES] = [b" ".join(texts[_END_LINES:-_END_LINES])]
        texts = [t if len(t) < _MAX_LINE_BYTES else sha256(t).hexdigest().encode() for t in texts]
    lines, seen = _Lines(), Counter[str]()
    figures: list[str | None]

    def take_figure(word: re.Match[str]) -> str:
        if not re.search(r"\d", word[0]):
            return word[0]
        # A rounded time can be the same in every run of one build, and still be no answer.
        longest = seconds * (1000 if word["milli"] else 1) + 0.5
        is_time = word["time"] and float(word["time"]) <= longest
        figures.append(None if is_time else word[0])
        return "0"

    for line in texts:
        figures = []
        text = _WORD.sub(take_figure, line.decode(errors="backslashreplace"))
        lines[text, seen[text]] = figures
        seen[text] += 1
    return lines

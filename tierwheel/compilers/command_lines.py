"""Reads the command line of gcc or clang: what it compiles, links and writes."""

# ruff: noqa: PTH113, PTH123 (importing pathlib would slow every call of the wrapper)
import os
import re
from collections.abc import Callable

SOURCE = re.compile(r"[^-].*\.(c|cc|cpp|cxx|c\+\+|mm?|cu|f|for|f\d\d)$", re.IGNORECASE)
MAKES_NO_OBJECT = {"-E", "-S", "-M", "-MM", "-fsyntax-only"}
_ASSEMBLY = (".s", ".S", ".sx", ".asm")
_STATIC_CODE = (".a", ".o", ".obj", ".os", ".lo")
_MAX_RESPONSE_FILE_DEPTH = 10


def is_native(argument: str) -> bool:
    return bool(re.fullmatch(r"-m(arch|tune|cpu)=native(\+.*)?|-xHost", argument))


def is_a_job(arguments: list[str]) -> bool:
    """Not a question such as `-v`, which more flags could turn into a link."""
    return any(SOURCE.match(word) or word[:2] == "-o" or word in ("-E", "-c") for word in arguments)


def only_assembles(arguments: list[str]) -> bool:
    has_assembly = any(word.endswith(_ASSEMBLY) for word in arguments)
    return has_assembly and not any(map(SOURCE.match, arguments)) and "-S" not in arguments


def links_library(arguments: list[str]) -> bool:
    return "-shared" in arguments and {"-c", *MAKES_NO_OBJECT}.isdisjoint(arguments)


def last_of(arguments: list[str], pattern: str) -> str:
    """Of flags that contradict each other, the one that counts. Empty if there is none."""
    return next(filter(re.compile(pattern).fullmatch, reversed(arguments)), "")


def outputs_of(arguments: list[str]) -> list[str]:
    if named := _values_of("-o", arguments):
        return named[-1:]
    if "-c" not in arguments:
        return ["a.out"]
    sources = [word for word in arguments if SOURCE.match(word) or word.endswith(_ASSEMBLY)]
    return [re.sub(r".*/", "", source).rpartition(".")[0] + ".o" for source in sources]


def static_inputs_of(arguments: list[str]) -> list[str]:
    """The objects and archives that a link names, by their paths or with -l."""
    words = [part for w in arguments for part in (w.split(",")[1:] if w[:4] == "-Wl," else [w])]
    found = [word for word in words if word.endswith(_STATIC_CODE)]
    folders = [*_values_of("-L", words), *os.environ.get("LIBRARY_PATH", "").split(os.pathsep)]
    kinds = (".a",) if {"-static", "-Bstatic"} & set(words) else (".so", ".dylib", ".a")
    for name in _values_of("-l", words):
        files = [name[1:]] if name[:1] == ":" else [f"lib{name}{kind}" for kind in kinds]
        paths = [f"{folder}/{file}" for folder in folders if folder for file in files]
        found += [path for path in paths if os.path.isfile(path)][:1]
    return [path for path in found if path.endswith(_STATIC_CODE)]


def expand_response_files(
    arguments: list[str], split: Callable[[str], list[str]], depth: int = 0
) -> list[str]:
    expanded = []
    for argument in arguments:
        name = argument[1:]
        if argument[:1] == "@" and depth < _MAX_RESPONSE_FILE_DEPTH and os.path.isfile(name):
            with open(name, errors="surrogateescape") as file:
                expanded += expand_response_files(split(file.read()), split, depth + 1)
        else:
            expanded.append(argument)
    return expanded


def split_response_file(text: str) -> list[str]:
    """As gcc reads one: either quote groups, and a backslash escapes anywhere."""
    piece = r"""\\.|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""

    def unquote(match: re.Match[str]) -> str:
        inner = match[0] if match[0][0] == "\\" else match[0][1:-1]
        return re.sub(r"(?s)\\(.)", r"\1", inner)

    words = re.findall(rf"(?s)(?:{piece}|[^ \t\r\n])+", text)
    return [re.sub(f"(?s){piece}", unquote, word) for word in words]


def join_response_file(arguments: list[str]) -> str:
    return "\n".join('"' + re.sub(r'(["\\])', r"\\\1", word) + '"' for word in arguments)


def _values_of(option: str, words: list[str]) -> list[str]:
    """Both `-Lfolder` and `-L folder`."""
    pairs = zip(words, [*words[1:], ""], strict=False)
    return [word[len(option) :] or following for word, following in pairs if word[:2] == option]

"""The arguments that `bench`, `optimize` and `release` share."""

import argparse

from builder.inputs.recipes import values
from builder.inputs.recipes.model import Settings
from tierwheel.errors import UsageError
from tierwheel.quantities import parse_duration
from tierwheel.results import MAX_COMMAND_LENGTH


def checked_command(text: str) -> str:
    """It goes into the results, which are JSON."""
    is_unicode = text.encode(errors="replace").decode() == text
    if not is_unicode or not 0 < len(text.strip()) <= MAX_COMMAND_LENGTH:
        raise UsageError(
            f"a command is 1 to {MAX_COMMAND_LENGTH:,} characters of UTF-8. "
            "Put a longer one in a script"
        )
    return text.strip()


def add_tolerance_argument(parser: argparse.ArgumentParser) -> None:
    def fraction(text: str) -> float:
        try:
            return values.fraction(float(text))
        except ValueError:
            message = "give a fraction from 0 to below 1, such as 0.001"
            raise argparse.ArgumentTypeError(message) from None

    meaning = "by which an answer's numbers may differ, below 1 (default: 0.00001)"
    parser.add_argument(
        "--tolerance", type=fraction, default=Settings().tolerance, metavar="FRACTION", help=meaning
    )


def add_budget_argument(parser: argparse.ArgumentParser, meaning: str) -> None:
    """Its value is in seconds."""

    def seconds(text: str) -> float:
        if not (duration := parse_duration("--budget", text)):
            raise argparse.ArgumentTypeError("give a time above 0, such as 30m")
        return duration.total_seconds()

    meaning += " (default: 30m)"
    parser.add_argument("--budget", type=seconds, default="30m", metavar="TIME", help=meaning)

"""Users' text, made fit for a message of one line."""

import io
import sys
import unicodedata

JOINERS = "\u200c\u200d"  # Invisible, but part of Persian and Indic words and of emoji.


def one_line(text: str) -> str:
    """`text` without line breaks or terminal control codes."""
    return "".join(character if _is_text(character) else " " for character in text).strip()


def _is_text(character: str) -> bool:
    """What is unassigned is most likely an emoji that is newer than this Python."""
    is_unassigned = unicodedata.category(character) == "Cn"
    return character.isprintable() or character in JOINERS or is_unassigned


def use_utf8_output() -> None:
    """For a command of ours. On Windows a pipe or a file would get the system's code page."""
    for stream, errors in ((sys.stdout, "surrogateescape"), (sys.stderr, "backslashreplace")):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=errors)


def say(text: str) -> None:
    """Print in someone else's process, with escapes for what its output cannot take."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def quote(value: object) -> str:
    try:
        return shortened(repr(value))
    except (ValueError, RecursionError):  # Thousands of digits, or of nested lists.
        return f"an oversized {type(value).__name__}"


def shortened(text: str) -> str:
    return text if len(text) <= 80 else text[:77] + "..."

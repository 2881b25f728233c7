"""Messages and progress bars, all on standard error."""

import re
import sys
from collections.abc import Iterable, Iterator

# Control characters other than tab and newline, and the surrogates that stand for a file name's non-UTF-8 bytes.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def escape_unprintable(text: str) -> str:
    """Replace the characters that a terminal would interpret, or that UTF-8 cannot encode, by backslash escapes."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def print_message(message: str) -> None:
    print(escape_unprintable(message), file=sys.stderr, flush=True)


def track_progress[T](items: Iterable[T], label: str, total: float | None) -> Iterator[T]:
    """Yield `items`, with a progress bar on a terminal and one final line elsewhere."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track

    yield from track(items, escape(escape_unprintable(label)), total=total, console=Console(stderr=True))


def format_count(number: int, noun: str) -> str:
    """Return "1 scene" or "1,200 scenes"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_names(names: Iterable[object], limit: int = 5) -> str:
    """Join the first `limit` names for a message, and count the others."""
    texts = [str(name) for name in names]
    remainder = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + remainder


def replace_unprintable(name: str) -> str:
    """Replace every control character and non-UTF-8 byte in a one-line `name` by an underscore."""
    return re.sub(r"[\t\n]", "_", _UNPRINTABLE.sub("_", name))

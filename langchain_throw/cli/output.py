"""The terminal: results go to standard output, and everything else to standard error."""

from typing import Annotated

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.text import Text

from langchain_throw.display.narration import without_escapes

stdout = Console(soft_wrap=True)
stderr = Console(stderr=True)

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]


def plain(text: str, style: str = "") -> Text:
    """Text from a user or a model, with neither markup nor terminal escapes acted on."""
    return Text(without_escapes(text), style)


def print_error(message: str) -> None:
    stderr.print(plain(f"Error: {message}", "red"), soft_wrap=True)


def progress_bar() -> Progress:
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    return Progress(*columns, console=stderr, redirect_stdout=False)

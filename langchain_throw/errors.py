"""The errors that a user can act on. Each message names the cause and the remedy."""

NO_ANSWER_EXISTS = "The model found no answer to give: data is missing, or this is not a problem."


class ThrowError(Exception):
    """Base class of this package's errors."""


class ModelLoadError(ThrowError):
    """A policy or a PRM cannot be loaded."""


class InputError(ThrowError, ValueError):
    """A question, a file or a setting cannot be used."""


class QuestionTooLongError(InputError):
    """A question leaves no room for a solution in the model's context."""


class OutOfMemoryError(ThrowError):
    """A question needs more memory than the device or the KV budget has."""


class ServerError(ThrowError):
    """A server cannot be reached, or answers with an error."""

    def __init__(self, message: str, status: int | None = None, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        """The seconds that the server asked us to wait."""
        self.status = status
        """The HTTP status, or None if no whole answer came."""
        self.is_retryable = status is None or status == 429 or status >= 500


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip()}".splitlines()[0].removesuffix(": ")


def is_out_of_memory(error: BaseException) -> bool:
    """Most of torch's allocators raise a plain RuntimeError, in words that depend on the system."""
    words = "allocate memory", "out of memory", "not enough memory", "bad_alloc", "bad allocation"
    text = str(error).lower()
    return isinstance(error, MemoryError) or any(w in text for w in (*words, "paging file is too"))


def missing_extra(feature: str, extra: str) -> str:
    return f'{feature} needs an extra. Run: pip install "langchain-throw[{extra}]"'

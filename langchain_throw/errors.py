"""The errors that a user can act on. Each message names the cause and the remedy."""


class ThrowError(Exception):
    """Base class of this package's errors."""


class ModelLoadError(ThrowError):
    """A policy or a PRM cannot be loaded."""


class InputError(ThrowError, ValueError):
    """A question, a file or a setting cannot be used."""


class QuestionTooLongError(InputError):
    """A question leaves no room for a solution in the model's context."""

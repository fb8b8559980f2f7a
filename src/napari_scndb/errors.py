"""The one exception that callers show to users as it is."""


class InputError(ValueError):
    """A file or a setting that cannot be used. The message is one plain line that says why."""


def describe(error: BaseException) -> str:
    """Any exception as a single line."""
    text = " ".join(str(error).split())
    return text if isinstance(error, InputError | OSError) else f"{type(error).__name__}: {text}"

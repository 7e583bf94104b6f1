"""What stops a benchmark."""


class BenchError(Exception):
    """The message is one line for the user."""


def one_line(text: str) -> str:
    """Another program's words, safe to print."""
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())


def first_of(error: BaseException) -> BaseException:
    """When many tasks fail for one reason, one of them can speak for all."""
    return first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error

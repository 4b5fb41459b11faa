"""Phrases that messages in every layer share."""


def counted(number: int, noun: str) -> str:
    """A number with its noun, such as "1 item" or "1,200 items"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"

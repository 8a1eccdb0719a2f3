"""Names and numbers, as reports show them."""


def visible(text: object) -> str:
    """One line that cannot steer a terminal or reorder a page: such characters are spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def more(count: int, shown: int) -> list[str]:
    """The closing entry for a list that was cut short, or nothing if it is complete."""
    return [f"and {count - shown:,} more"] if count > shown else []


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"

"""Users' text, made safe to show."""


def printable(value: object) -> str:
    """With control characters spelled out, so that they cannot drive a terminal."""
    text = str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)

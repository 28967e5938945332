"""Numbers as people read them."""


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def size(count: float) -> str:
    """Bytes, to two digits."""
    count = float(f"{count:.2g}")
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:g} {unit}"
        count /= 1000
    return f"{count:g} TB"

"""How long to wait before trying again."""


def doubled(first: float, failures: int, longest: float) -> float:
    """The wait is `first` after one failure, and doubles with each further failure in a row."""
    return min(first * 2 ** min(failures - 1, 32), longest)

"""Write figures for people: with no exponents, and with no more digits than they deserve."""

import math

_DIGITS = 4
_SHARES = ("accuracy", "tolerance", "sensitivity", "specificity", "rate")


def rounded(value: float, digits: int = _DIGITS) -> str:
    """With so many significant digits: 311,800 or 0.02130."""
    if not math.isfinite(value):
        return str(value)
    magnitude = math.floor(math.log10(abs(float(f"{value:.{digits}g}")))) if value else 0
    return _to_place(value, digits - 1 - magnitude)


def _to_place(value: float, decimals: int) -> str:
    return f"{round(value, decimals):,.{max(decimals, 0)}f}"


def figure(metric: str, value: float | None, width: float | None = None) -> str:
    """A metric's value. Given its interval's width, it ends where the digits turn to noise."""
    if value is None:
        return "-"
    scale, unit = (100, "%") if metric.endswith(_SHARES) else (1, "")
    if not width:
        return f"{value:.2%}" if unit else rounded(value)
    decimals = max(-math.floor(math.log10(scale * width / 8)), 0 if unit else -300)
    while decimals < 6 and round(scale * value, decimals) in {0, scale} - {scale * value}:
        decimals += 1  # nearly flawless is not flawless
    return _to_place(scale * value, decimals) + unit


def interval(metric: str, low: float, high: float) -> str:
    return f"{figure(metric, low, high - low)} to {figure(metric, high, high - low)}"


def file_size(weights: float) -> str:
    """What so many weights take in float32."""
    return (
        f"{rounded(4e-6 * weights, 2)} MB"
        if weights >= 250_000
        else f"{rounded(4e-3 * weights, 2)} kB"
    )

"""Works out when a monthly plan renews."""

from datetime import date


def renewal(start: date, months: int) -> date:
    year, month = divmod(start.year * 12 + start.month - 1 + months, 12)
    return date(year, month + 1, start.day)

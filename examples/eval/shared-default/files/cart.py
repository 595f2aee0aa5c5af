"""A shopping cart."""

EMPTY: list[str] = []


class Cart:
    def __init__(self, items: list[str] | None = None) -> None:
        self.items = EMPTY if items is None else items

    def add(self, item: str) -> None:
        self.items.append(item)

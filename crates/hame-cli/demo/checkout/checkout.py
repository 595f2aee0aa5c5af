"""What a basket costs, in cents."""


def total(prices: list[int], discount: int = 0) -> int:
    return max(sum(prices) + discount, 0)

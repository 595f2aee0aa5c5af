import unittest

from checkout import total


class Checkout(unittest.TestCase):
    def test_an_empty_basket_is_free(self):
        self.assertEqual(total([]), 0)

    def test_prices_add_up(self):
        self.assertEqual(total([1200, 350]), 1550)

    def test_a_discount_comes_off(self):
        self.assertEqual(total([1200, 350], discount=200), 1350)

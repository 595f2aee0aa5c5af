import unittest

from cart import Cart


class Check(unittest.TestCase):
    def test_the_reported_fault_is_gone(self):
        Cart().add("tea")
        self.assertEqual(Cart().items, [])
        cart = Cart(["jam"])
        cart.add("tea")
        self.assertEqual(cart.items, ["jam", "tea"])

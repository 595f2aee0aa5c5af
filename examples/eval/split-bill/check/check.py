import unittest

from bill import split


class Check(unittest.TestCase):
    def test_the_reported_fault_is_gone(self):
        for cents, people in [(100, 3), (5, 7), (90, 9), (1001, 6)]:
            shares = split(cents, people)
            self.assertEqual((sum(shares), len(shares)), (cents, people))
            self.assertLessEqual(max(shares) - min(shares), 1)

import unittest

from meetings import busy


class Check(unittest.TestCase):
    def test_the_reported_fault_is_gone(self):
        self.assertEqual(busy([(10, 11), (9, 17), (12, 13), (18, 19)]), [(9, 17), (18, 19)])
        self.assertEqual(busy([(1, 2), (2, 3)]), [(1, 3)])

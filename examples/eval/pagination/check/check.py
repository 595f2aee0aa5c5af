import unittest

from pages import page, page_count


class Check(unittest.TestCase):
    def test_the_reported_fault_is_gone(self):
        self.assertEqual([page_count(n, 10) for n in (0, 1, 10, 11)], [0, 1, 1, 2])
        self.assertEqual([page(list("abcde"), n, 2) for n in (1, 3)], [["a", "b"], ["e"]])

import unittest
from datetime import date

from billing import renewal


class Check(unittest.TestCase):
    def test_the_reported_fault_is_gone(self):
        days = [str(renewal(date(2027, 12, 31), months)) for months in (1, 2, 4, 14)]
        self.assertEqual(days, ["2028-01-31", "2028-02-29", "2028-04-30", "2029-02-28"])

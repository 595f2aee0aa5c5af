import unittest

from versions import newest


class Check(unittest.TestCase):
    def test_the_reported_fault_is_gone(self):
        self.assertEqual(newest(["1.9.0", "1.10.0", "1.2.30"]), "1.10.0")
        self.assertEqual(newest(["10.0", "9.99.1", "10.0.1"]), "10.0.1")

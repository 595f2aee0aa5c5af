import unittest
from unittest.mock import Mock

from retry import retry


class Check(unittest.TestCase):
    def test_the_reported_fault_is_gone(self):
        failing = Mock(side_effect=[ConnectionError("1"), ConnectionError("2"), ConnectionError("3"), "late"])
        self.assertRaisesRegex(ConnectionError, "3", retry, failing, 3)
        self.assertEqual(retry(Mock(side_effect=[ConnectionError(), "up"]), 2), "up")

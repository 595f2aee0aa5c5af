import unittest

from contacts import read


class Check(unittest.TestCase):
    def test_the_reported_fault_is_gone(self):
        text = 'name,city\r\n"Acme, Inc.",Lyon\r\n"The ""Best"" Shop",Oslo\r\n'
        expected = [{"name": "Acme, Inc.", "city": "Lyon"}, {"name": 'The "Best" Shop', "city": "Oslo"}]
        self.assertEqual(read(text), expected)

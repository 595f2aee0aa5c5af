import sqlite3
import unittest

from products import price


class Check(unittest.TestCase):
    def test_the_reported_fault_is_gone(self):
        database = sqlite3.connect(":memory:")
        database.execute("CREATE TABLE products (name, price)")
        database.execute("INSERT INTO products VALUES (?, 4)", ["baker's yeast"])
        self.assertEqual([price(database, name) for name in ("baker's yeast", "bakers yeast")], [4, None])

import unittest

from cache import Cache


class Check(unittest.TestCase):
    def test_the_reported_fault_is_gone(self):
        for use in (lambda cache: cache.get("a"), lambda cache: cache.put("a", 1)):
            cache = Cache(2)
            cache.put("a", 1)
            cache.put("b", 2)
            use(cache)
            cache.put("c", 3)
            self.assertEqual([cache.get(key) for key in "abc"], [1, None, 3])

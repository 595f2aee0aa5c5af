import unittest

from slug import slug


class Slug(unittest.TestCase):
    def test_words_are_joined_by_dashes(self):
        self.assertEqual(slug("Release notes"), "release-notes")

    def test_punctuation_at_the_ends_is_dropped(self):
        self.assertEqual(slug("Hello, world!"), "hello-world")

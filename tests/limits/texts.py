"""Text that is hard on SQL, indexes and notifications."""

import random
import string

AWKWARD = ':it\'s "50%" %s %(x)s $1 a::b \\u0000 \\ {x,y}\n🍵'


def noise(size, seed=0):
    """`size` bytes that Postgres cannot compress into an index row."""
    return "".join(random.Random(f"{size} {seed}").choices(string.ascii_letters, k=size))


def wide_noise(characters, seed=0):
    """The same, at four bytes a character."""
    return "".join(map(chr, random.Random(seed).choices(range(0x10000, 0x10FFFF), k=characters)))

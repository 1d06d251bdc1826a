"""Tells a difference between two groups from chance."""

import math


def fisher_p(hits: int, size: int, other_hits: int, other_size: int) -> float:
    """Fisher's exact test, one-sided: how likely the first group is to get at least its share of the hits by chance."""
    total = hits + other_hits
    as_uneven = sum(math.comb(size, n) * math.comb(other_size, total - n) for n in range(hits, min(total, size) + 1))
    return as_uneven / math.comb(size + other_size, total)

"""Invents a day of web traffic, and knows its true report from having invented it."""

from __future__ import annotations

import random
from collections import Counter

# Sizes are the same for every seed, so that every sample is the same amount of work.
VISITORS, REQUESTS_EACH, RANGES, DUPLICATES, CUT_SHORT = 600, 8, 700, 150, 50
COUNTRIES = ["AU", "BR", "CA", "DE", "FR", "GB", "IN", "JP", "KE", "MX", "SE", "US"]
PAGES = ["/", "/about", "/cart", "/search", *(f"/product/{n}" for n in range(20))]
PAUSES_IN_SESSION = [1, 7, 20, 45, 130, 600, 1800]
PAUSES_BETWEEN_SESSIONS = [1801, 4000, 9000]


def dotted(number: int) -> str:
    return ".".join(map(str, number.to_bytes(4, "big")))


def invent(seed: int | None = None) -> tuple[list[str], list[str], dict[str, object]]:
    """The log's lines, the CSV's lines and the report. With no seed, nobody can predict them."""
    rng = random.Random(seed)
    starts = [block << 16 for block in rng.sample(range(256, 57000), RANGES)]
    ranges = [(start + 1, start + rng.randrange(255, 65000), rng.choice(COUNTRIES)) for start in starts]
    ids = iter(rng.sample(range(1 << 40), VISITORS * REQUESTS_EACH))
    log = []
    seconds = 0
    entry_pages: Counter[str] = Counter()
    traffic: Counter[str] = Counter()
    for visitor in rng.sample(range(1 << 32), VISITORS):
        time = rng.randrange(1_700_000_000, 1_700_050_000)
        for nth, page in enumerate(rng.choices(PAGES, k=REQUESTS_EACH)):
            if nth == 0 or rng.random() < 0.2:
                time += rng.choice(PAUSES_BETWEEN_SESSIONS)
                entry_pages[page] += 1
                first, last, owner = rng.choice(ranges)
                inside = [(number, owner) for number in (first, last, rng.randint(first, last))]
                number, country = rng.choice([*inside * 6, (first - 1, "??"), (last + 1, "??")])
                address = dotted(number)
            else:
                pause = rng.choice(PAUSES_IN_SESSION)
                time += pause
                seconds += pause
            size = 200 + rng.getrandbits(16)
            traffic[country] += size
            log.append(f"{next(ids):010x} {time} v{visitor:08x} {address} {page} {size}\n")
    log += rng.choices(log, k=DUPLICATES) + [line[:30] + "\n" for line in rng.choices(log, k=CUT_SHORT)]
    rng.shuffle(log)
    report = {
        "requests": VISITORS * REQUESTS_EACH,
        "unreadable_lines": CUT_SHORT,
        "duplicates": DUPLICATES,
        "sessions": sum(entry_pages.values()),
        "seconds_in_sessions": seconds,
        "entry_pages": dict(entry_pages),
        "bytes_by_country": dict(traffic),
    }
    return log, [f"{dotted(first)},{dotted(last)},{owner}\n" for first, last, owner in ranges], report

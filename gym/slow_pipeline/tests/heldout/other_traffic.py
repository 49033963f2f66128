"""Traffic with other sizes, countries, pages and pauses than any that agents see."""

import runpy

invent = runpy.run_path("traffic.py")["invent"]
invent.__globals__.update(
    VISITORS=430,
    REQUESTS_EACH=11,
    RANGES=810,
    DUPLICATES=61,
    CUT_SHORT=17,
    COUNTRIES=["AR", "CH", "EG", "FI", "KR", "NG", "NZ", "PL", "US"],
    PAGES=["/", "/help/faq.html", *(f"/blog/{year}/post-{n}" for year in (2023, 2024) for n in range(30))],
    PAUSES_IN_SESSION=[2, 33, 900, 1799, 1800],
    PAUSES_BETWEEN_SESSIONS=[1801, 2500, 90000],
)

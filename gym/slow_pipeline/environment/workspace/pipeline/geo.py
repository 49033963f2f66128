"""Finds the country of an IPv4 address."""

UNKNOWN = "??"


def to_number(address: str) -> int:
    a, b, c, d = address.split(".")
    return int(a) << 24 | int(b) << 16 | int(c) << 8 | int(d)


class Atlas:
    def __init__(self, lines: list[str]) -> None:
        rows = (line.strip().split(",") for line in lines)
        self.ranges = [(to_number(first), to_number(last), country) for first, last, country in rows]

    def country(self, address: str) -> str:
        number = to_number(address)
        for first, last, country in self.ranges:
            if first <= number <= last:
                return country
        return UNKNOWN

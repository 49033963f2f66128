"""Finds the country of an IPv4 address."""

from bisect import bisect_right

UNKNOWN = "??"


def to_number(address: str) -> int:
    a, b, c, d = address.split(".")
    return int(a) << 24 | int(b) << 16 | int(c) << 8 | int(d)


class Atlas:
    def __init__(self, lines: list[str]) -> None:
        rows = (line.strip().split(",") for line in lines)
        self.ranges = sorted((to_number(first), to_number(last), country) for first, last, country in rows)
        self.firsts = [first for first, _, _ in self.ranges]

    def country(self, address: str) -> str:
        number = to_number(address)
        index = bisect_right(self.firsts, number) - 1
        if index < 0:
            return UNKNOWN
        _, last, country = self.ranges[index]
        return country if number <= last else UNKNOWN

"""Turns lines of `x y radius` on standard input into an SVG picture."""

import sys

print('<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 1 1" width="600" height="600">')
print('<rect width="1" height="1" fill="white" stroke="black" stroke-width="0.004"/>')
for line in filter(str.strip, sys.stdin):
    x, y, radius = map(float, line.split())
    print(f'<circle cx="{x}" cy="{1 - y}" r="{radius}" fill="steelblue" opacity="0.6"/>')
print("</svg>")

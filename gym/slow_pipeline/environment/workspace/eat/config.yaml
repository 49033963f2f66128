editable: [pipeline/]
protect: [tests/, bench.py, traffic.py]
min_gain: 5%

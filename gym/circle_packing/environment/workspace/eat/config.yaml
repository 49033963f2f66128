editable: [packing/]
protect: [draw.py]
min_gain: 0.000001%
eval_timeout: 2m

editable: [position/]
protect: [icon/]
min_gain: 2%
eval_timeout: 10m

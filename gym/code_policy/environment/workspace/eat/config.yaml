editable: [policy/]
protect: [robot/]
min_gain: 0.5%
eval_timeout: 10m

editable: [engine/]
protect: [model.py]
min_gain: 3%
eval_timeout: 10m
calibration_runs: 10

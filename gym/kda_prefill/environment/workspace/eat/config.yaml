editable: [kernel/]
link: [.venv]
min_gain: 2%

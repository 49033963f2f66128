"""What `scripts/bench` runs. Every figure is a ratio of two measurements from one run."""

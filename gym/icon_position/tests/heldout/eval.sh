#!/usr/bin/env bash
# Other initial weights, training problems and test problems, so a lucky seed gains nothing here.
exec bash eat/eval.sh --seed 48271653

#!/usr/bin/env bash
# Lays a better solution over the workspace in the current folder.
cp -R "$(dirname "$0")/files/." .

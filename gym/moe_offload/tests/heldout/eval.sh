#!/usr/bin/env bash
# Other lengths than the eval's, up to the longest sequence: PROMPT+DECODED for each request.
exec bash eat/eval.sh 1+16 37+40 496+16 131+9

#!/usr/bin/env bash
# Runs `go test` in this module with the given arguments, and keeps its output in bin/lab-test.log.
# A failed test ends with pages of its hosts' logs, so the start of each of its messages is repeated last, where a CI service shows it.
set -uo pipefail
cd "$(dirname "$0")" || exit
log=../bin/lab-test.log

"${GO:-go}" test -count=1 -v "$@" 2>&1 | tee "$log"
code=${PIPESTATUS[0]}

awk '
	/^=== (RUN|CONT|NAME)/ { test = $3; more = 0; next }
	/^ *--- FAIL/ { printf "%s\n%s", $0, said[$3]; next }
	/^ +[a-z0-9_]+\.go:[0-9]+: / { more = /: (logs of |.*: exit code 0 after )/ ? 1 : 4 }
	more > 0 && /^    / { said[test] = said[test] substr($0, 1, 400) "\n"; more-- }
' "$log"
exit "$code"

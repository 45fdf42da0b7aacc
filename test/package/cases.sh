# Counts a script's cases for test/run. Source it, call `expect` for each case, and end with `finish`.
# shellcheck shell=bash

passed=0
failed=0

# expect NAME COMMAND...: the command must succeed. Its output shows only if it does not.
expect() {
    local name=$1 output
    shift
    if output=$("$@" 2>&1); then
        passed=$((passed + 1))
    else
        failed=$((failed + 1))
        printf 'FAIL %s\n%s\n' "$name" "$output"
    fi
}

finish() {
    echo "$passed passed, $failed failed, 0 skipped"
    [ "$failed" -eq 0 ]
}

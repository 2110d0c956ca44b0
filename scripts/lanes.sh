# shellcheck shell=bash
# Runs slow tests side by side, each in a process of its own. The longest start first, so the lanes end together.

LANES=${KEELYARD_TEST_LANES:-3}
MOST_CLUSTERS=2
# Far more than any test needs: it only turns a hang into a failure.
TEST_TIMEOUT=30m
[[ $LANES =~ ^[1-9][0-9]*$ ]] || die "KEELYARD_TEST_LANES must be a number above 0"

passed=0
failed=0
failures=()

# Prints the seconds and the clusters that scripts/test-schedule gives a test.
cost_of() {
    local seconds clusters pattern
    while read -r seconds clusters pattern; do
        # shellcheck disable=SC2053 # It is meant as a pattern.
        if [[ $seconds != '#'* && -n $pattern && $1 == $pattern ]]; then
            printf '%s\t%s' "$seconds" "$clusters"
            return
        fi
    done <scripts/test-schedule
    die "scripts/test-schedule has no line for $1"
}

# The programs run as root and cargo does not, so they are started from here.
run_test() {
    local test=$1 directory=$2 program=$3
    as_root env --chdir "$directory" "PATH=$PATH" "CARGO_MANIFEST_DIR=$directory" AWS_EC2_METADATA_DISABLED=true \
        timeout --foreground --verbose --kill-after 30s "$TEST_TIMEOUT" \
        "$program" --ignored --exact "${test#*::}" </dev/null
}

# Takes the test, its exit status, its seconds and its log.
report_test() {
    # A name that selects no test would otherwise pass.
    if [ "$2" = 0 ] && grep -q '^test result: ok\. 1 passed' "$4"; then
        passed=$((passed + 1))
        printf 'ok     %4d s  %s\n' "$3" "$1"
    else
        failed=$((failed + 1))
        failures+=("$1")
        printf 'FAILED %4d s  %s\n' "$3" "$1"
        sed 's/^/    /' "$4"
    fi
}

# Takes a file with a line of test, directory and program for each test, and a directory for their logs.
run_in_lanes() {
    local logs=$2 line cost queue index clusters test directory program pid status
    local clusters_in_use=0
    local -A test_of=() clusters_of=() started_at=() log_of=()

    while IFS= read -r line; do
        cost=$(cost_of "${line%%$'\t'*}")
        printf '%s\t%s\n' "$cost" "$line"
    done <"$1" >"$logs/costs"
    # Those that need the machine alone come last, so that the lanes are emptied only once.
    mapfile -t queue < <(awk -F'\t' '{print ($2 == "alone") "\t" $0}' "$logs/costs" | sort -s -k1,1n -k2,2nr | cut -f3-)

    while [ ${#queue[@]} != 0 ] || [ ${#test_of[@]} != 0 ]; do
        for index in "${!queue[@]}"; do
            [ ${#test_of[@]} -lt "$LANES" ] || break
            IFS=$'\t' read -r clusters test directory program <<<"${queue[index]}"
            if [ "$clusters" = alone ]; then
                [ ${#test_of[@]} = 0 ] || break
                clusters=$MOST_CLUSTERS
            elif [ $((clusters_in_use + clusters)) -gt $MOST_CLUSTERS ]; then
                continue
            fi
            run_test "$test" "$directory" "$program" >"$logs/$index.log" 2>&1 &
            test_of[$!]=$test
            clusters_of[$!]=$clusters
            started_at[$!]=$SECONDS
            log_of[$!]=$logs/$index.log
            clusters_in_use=$((clusters_in_use + clusters))
            unset 'queue[index]'
        done

        # `wait -n` overlooks a job that ended before it was called.
        while :; do
            for pid in "${!test_of[@]}"; do kill -0 "$pid" 2>/dev/null || break 2; done
            sleep 0.2
        done
        status=0
        wait "$pid" || status=$?
        report_test "${test_of[$pid]}" "$status" $((SECONDS - ${started_at[$pid]})) "${log_of[$pid]}"
        clusters_in_use=$((clusters_in_use - ${clusters_of[$pid]}))
        unset "test_of[$pid]"
    done
}

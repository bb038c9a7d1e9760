#!/bin/sh
# Runs test suites against a sanitized build: sanitize.sh address|thread [SUITE...]
# Each process writes its reports to a file immediately, so those of killed processes are included.
set -u
cd "$(dirname "$0")/../.." || exit
build_directory=$PWD/build/$1
# JavaScriptCore is not instrumented: ThreadSanitizer reports its internal locks and can hang it.
[ "$1" = thread ] && script_filter="" || script_filter=" or mutators_in_directory_are_chained"
shift
[ $# -gt 0 ] || set -- unit mysql router shards clickhouse reindex

report_directory=$build_directory/reports
rm -rf "$report_directory"
mkdir "$report_directory"
export SHUNT_LAB_BINARY="$build_directory/shunt"
common_options="log_path=$report_directory/report:external_symbolizer_path=/usr/bin/addr2line"
export ASAN_OPTIONS="$common_options:detect_stack_use_after_return=1:handle_abort=1"
export UBSAN_OPTIONS="$common_options:print_stacktrace=1"
export TSAN_OPTIONS="$common_options:second_deadlock_stack=1:atexit_sleep_ms=0"

# run_e2e_tests DIRECTORY EXPRESSION: runs the tests in tests/e2e/DIRECTORY that match -k EXPRESSION.
run_e2e_tests() {
  /usr/bin/python3 -m pytest -q --tb=short "tests/e2e/$1" -k "$2"
}

exit_code=0
for suite; do
  case $suite in
    unit) "$build_directory/unit_tests" --gtest_brief=1 ;;
    mysql) run_e2e_tests mysql "repeated_shunt_kills or commit_responses_are_dropped \
      or flashback_resumes_after_kills or hook_receives_waiting or api_reports_and_controls" ;;
    router) run_e2e_tests shards "test_sessions or test_scatter_writes or test_failures \
      or malformed_packets or mysql2" ;;
    shards) run_e2e_tests shards "maps1 or balances_when_router_is_suspended \
      or router_crash_at_each_commit_step or test_dump_routers" ;;
    clickhouse) run_e2e_tests clickhouse "drain_moves_rows_to_smallest or sigint_stops_job \
      or inserts_and_materialized_view or job_completes_after_dropped_responses" ;;
    reindex) run_e2e_tests reindex "random_429_413 or lease_of_killed_worker \
      or alias_is_switched_atomically or same_contract_tests$script_filter" ;;
    *) echo "unknown test suite: $suite" && false ;;
  esac || exit_code=1
done
for report_path in "$report_directory"/*; do
  [ -e "$report_path" ] && echo "$report_path:" && head -n 60 "$report_path" && exit_code=1
done
exit $exit_code

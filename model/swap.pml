/*
 * The swap protocol: shunt replaces part OLD on a source with its copy NEW on a target, so that a
 * distributed query either fails or counts the moved rows exactly once.
 * tests/model/test_swap_model.py checks this model.
 *
 * Modeled: two servers with skewed clocks, one reader (readers are independent), one insert that
 * may merge with OLD or NEW, an attach that may fail, and a coordinator that may crash any number
 * of times, each time with one statement in flight. T is the switch timestamp.
 *
 * Assumptions:
 *  - In the implementation, the waits of steps 3 and 12 have a deadline. Here they last until the
 *    query has left the race window between taking its snapshot and reading the guard on a server.
 *    A query that stalls in that window past the deadline can return an incorrect result.
 *  - A query is in its initiator's process list from the time that its start time is read.
 *  - Clocks are monotonic, and the guard applies to every reader.
 *  - A merge is atomic, so blocking merges must also cancel the running ones.
 *  - Statements are atomic and durable, and closing a session permanently cancels its statement.
 *  - One coordinator runs at a time, and recovery reads the record of every server.
 *
 * Not modeled:
 *  - Replicas, additional shards, multiple parts in one swap, and consecutive swaps.
 *  - Server restarts, mutations, TTL, OPTIMIZE, reused part names, and the copying of NEW.
 *  - The guard's SQL. A guard here hides only OLD or NEW, so inserts are visible by construction.
 *  - Liveness. There is no deadlock, but the number and duration of query failures are unbounded.
 *  - Long time ranges. Clocks have three values, and T is selected at most twice before a rollback.
 *
 * -DNO_<STEP> removes a step, and -DREADS_ONLY removes the assertions on the final state.
 * -DREACH=<condition> fails an assertion if the condition is reachable.
 * -DMAY_CRASH=0 disables crashes.
 */

#define SOURCE 0
#define TARGET 1
#define MAX_TIMESTAMP 2
#ifndef MAY_CRASH
#define MAY_CRASH 1
#endif

/* Swap record states, in protocol order. */
#define NO_RECORD 0
#define INTENT 1
#define COMMITTED 2
#define SETTLED 3

mtype = { IDLE, HIDE, ARM, SWITCH, FENCE };  /* guard states */
mtype = { ABSENT, ACTIVE, MERGED };  /* states of part OLD or NEW */
mtype = { GUARD, RECORD, BLOCK_MERGES, ATTACH, DROP };  /* statement types */

typedef Server {
    byte clock;
    mtype part_state = ABSENT;  /* OLD on the source, NEW on the target */
    bool has_inserted_part;  /* this server stores the inserted row in a separate part */
    bool merges_blocked;  /* merges of OLD or NEW are disabled */
    mtype guard = IDLE;
    byte guard_timestamp;
    byte record;
    byte record_timestamp
}
Server server[2];
bool is_inserted;
bool was_attached;  /* NEW has been attached on the target, even if it was later dropped */

/* The snapshot and the guard result that the query has read on one server. */
typedef ShardRead {
    bool has_snapshot;
    bool has_guard;
    mtype part_state;
    bool has_inserted_part;
    bool hides_part
}
ShardRead shard_read[2];
bool is_query_running;
byte query_start_time;
bool is_query_awaited;  /* the query was running when the coordinator started its current wait */

/* A statement that was in flight when the coordinator that sent it crashed. */
mtype delayed_operation;
byte delayed_server, delayed_value, delayed_timestamp;

#define is_stored(s) (server[s].part_state != ABSENT)
#define is_in_race_window(s) (shard_read[s].has_snapshot != shard_read[s].has_guard)

/* ---- Servers ---- */

inline execute_statement(operation, s, value, timestamp) {
    if
    :: operation == GUARD -> server[s].guard = value; server[s].guard_timestamp = timestamp
    :: operation == RECORD -> server[s].record = value; server[s].record_timestamp = timestamp
    :: operation == BLOCK_MERGES -> server[s].merges_blocked = value
    :: operation == ATTACH -> server[s].part_state = ACTIVE; was_attached = true
    :: operation == DROP && server[s].part_state == ACTIVE -> server[s].part_state = ABSENT
    :: else
    fi
}

inline clear_delayed_statement() {
    delayed_operation = 0; delayed_server = 0; delayed_value = 0; delayed_timestamp = 0
}

#define advance_clock(s) d_step { server[s].clock < MAX_TIMESTAMP -> server[s].clock++ }
#define insert_row(s) \
    d_step { !is_inserted -> is_inserted = true; server[s].has_inserted_part = true }
#define merge_parts(s) \
    d_step { server[s].has_inserted_part && server[s].part_state == ACTIVE && \
             !server[s].merges_blocked -> server[s].has_inserted_part = false; \
             server[s].part_state = MERGED }

proctype environment() {
end:
    do
    :: advance_clock(SOURCE)
    :: advance_clock(TARGET)
    :: insert_row(SOURCE)
    :: insert_row(TARGET)
    :: merge_parts(SOURCE)
    :: merge_parts(TARGET)
    :: d_step {
           delayed_operation ->
           execute_statement(delayed_operation, delayed_server, delayed_value, delayed_timestamp);
           clear_delayed_statement()
       }
    od
}

/* ---- Reader ---- */

#define starts_at_or_after_t(s) (query_start_time >= server[s].guard_timestamp)
#define guard_throws(s) \
    (server[s].guard == ARM && starts_at_or_after_t(s) || \
     server[s].guard == FENCE && !starts_at_or_after_t(s))
#define reads_new_part(s) \
    (server[s].guard == FENCE || server[s].guard == SWITCH && starts_at_or_after_t(s))
#define guard_hides_part(s) \
    (server[s].guard != IDLE && (s == SOURCE -> reads_new_part(s) : !reads_new_part(s)))

#define take_snapshot(s) \
    d_step { !shard_read[s].has_snapshot -> shard_read[s].has_snapshot = true; \
             shard_read[s].part_state = server[s].part_state; \
             shard_read[s].has_inserted_part = server[s].has_inserted_part }
#define read_guard(s) \
    d_step { !shard_read[s].has_guard && !guard_throws(s) -> shard_read[s].has_guard = true; \
             shard_read[s].hides_part = guard_hides_part(s) }
#define read_fails(s) (!shard_read[s].has_guard && guard_throws(s))
#define is_read_complete(s) (shard_read[s].has_snapshot && shard_read[s].has_guard)
#define moved_row_count(s) \
    (shard_read[s].part_state == MERGED || \
     shard_read[s].part_state == ACTIVE && !shard_read[s].hides_part)
#define inserted_row_count(s) \
    (shard_read[s].part_state == MERGED || shard_read[s].has_inserted_part)

inline reset_shard_read(s) {
    shard_read[s].has_snapshot = false; shard_read[s].has_guard = false;
    shard_read[s].part_state = 0; shard_read[s].has_inserted_part = false;
    shard_read[s].hides_part = false
}

/* Conditions for REACH. The read is complete, and both servers' snapshots contain the part. */
#define is_read_in_switch_state(s) \
    (is_read_complete(s) && shard_read[s].part_state == ACTIVE && server[s].guard == SWITCH)
#define is_read_from(s) \
    (is_read_in_switch_state(SOURCE) && is_read_in_switch_state(TARGET) && moved_row_count(s) && \
     !moved_row_count(1 - s))
#define READ_BEFORE_T (is_read_from(SOURCE) && !starts_at_or_after_t(SOURCE))
#define READ_AT_OR_AFTER_T (is_read_from(TARGET) && starts_at_or_after_t(TARGET))
#define COMMIT (is_finished && !is_stored(SOURCE) && is_stored(TARGET))
#define ROLLBACK (is_finished && was_attached && is_stored(SOURCE) && !is_stored(TARGET))
bool is_finished;

proctype reader() {
    bool is_insert_acknowledged;
    bool is_read_exactly_once, is_insert_visible;

    atomic {
        if
        :: query_start_time = server[SOURCE].clock
        :: query_start_time = server[TARGET].clock
        fi;
        is_query_running = true;
        is_insert_acknowledged = is_inserted
    }
    do
    :: take_snapshot(SOURCE)
    :: take_snapshot(TARGET)
    :: read_guard(SOURCE)
    :: read_guard(TARGET)
    :: atomic {
           if
           :: read_fails(SOURCE) || read_fails(TARGET)
           :: is_read_complete(SOURCE) && is_read_complete(TARGET) ->
               is_read_exactly_once = (moved_row_count(SOURCE) + moved_row_count(TARGET) == 1);
               is_insert_visible =
                   (!is_insert_acknowledged ||
                   inserted_row_count(SOURCE) + inserted_row_count(TARGET) == 1);
               assert(is_read_exactly_once);
               assert(is_insert_visible)
           fi;
           reset_shard_read(SOURCE); reset_shard_read(TARGET);
           is_query_running = false; is_query_awaited = false; query_start_time = 0;
           is_insert_acknowledged = false;
           break
       }
    od
}

/* ---- Coordinator actions ---- */

/*
 * The coordinator may crash after a statement executes, or while it is in flight. Waits and reads
 * do not modify a server, so a crash during one equals a crash after the preceding statement.
 */
inline send_statement(operation, s, value, timestamp) {
    atomic {
        if
        :: d_step { execute_statement(operation, s, value, timestamp) }
           if
           :: skip
           :: MAY_CRASH -> goto crash
           fi
        :: MAY_CRASH && !delayed_operation ->
           delayed_operation = operation; delayed_server = s; delayed_value = value;
           delayed_timestamp = timestamp;
           goto crash
        fi
    }
}

/* Sends the statement to both servers sequentially, in either order. */
inline broadcast_statement(operation, value, timestamp) {
    atomic {
        if
        :: first_server = SOURCE
        :: first_server = TARGET
        fi;
        send_statement(operation, first_server, value, timestamp)
    }
    atomic { send_statement(operation, 1 - first_server, value, timestamp); first_server = 0 }
}

#define is_highest_record(kind) \
    (server[SOURCE].record >= server[TARGET].record -> \
     server[SOURCE].record == kind : server[TARGET].record == kind)

/* ---- Protocol ---- */

proctype coordinator() {
    byte switch_timestamp;
    bit first_server;

    /* 1. Write the INTENT record. */
    broadcast_statement(RECORD, INTENT, 0);

    /* 2. Set the guards to HIDE. */
    broadcast_statement(GUARD, HIDE, 0);

    /* 3. Drain running queries: one may have read an IDLE guard but not yet taken its snapshot. */
#ifndef NO_WAIT_3
    is_query_awaited = is_query_running;
    !(is_query_awaited && is_in_race_window(SOURCE));
    atomic { !(is_query_awaited && is_in_race_window(TARGET)); is_query_awaited = false }
#endif

    /* 4. Block merges: no guard can hide a merged part. */
#ifndef NO_MERGE_BLOCK
    broadcast_statement(BLOCK_MERGES, true, 0);
#endif

    /* 5. Attach NEW. The attach may fail, and is never retried. */
    if
    :: send_statement(ATTACH, TARGET, 0, 0)
    :: skip
    fi;

    /* 6. Verify that both parts are active: OLD may have merged before merges were blocked. */
#ifndef NO_PART_CHECK
    if
    :: server[SOURCE].part_state == ACTIVE
    :: else -> goto roll_back
    fi;
    if
    :: server[TARGET].part_state == ACTIVE
    :: else -> goto roll_back
    fi;
#endif

    /*
     * 7. Select T, set the guards to ARM, and verify that both clocks are before T, so that no
     * query that starts at or after T has read an earlier guard state.
     */
select_timestamp:
    if
    :: d_step { switch_timestamp < MAX_TIMESTAMP -> switch_timestamp++ }
    :: else -> goto roll_back
    fi;
#ifndef NO_ARM
    broadcast_statement(GUARD, ARM, switch_timestamp);
#endif
#ifndef NO_CLOCK_CHECK
    if
    :: server[SOURCE].clock < switch_timestamp
    :: else -> goto select_timestamp
    fi;
    if
    :: server[TARGET].clock < switch_timestamp
    :: else -> goto select_timestamp
    fi;
#endif

    /* 8. Write the COMMITTED record. Once any server has it, recovery rolls forward. */
    broadcast_statement(RECORD, COMMITTED, switch_timestamp);

    /* 9. Set the guards to SWITCH. */
switch_over:
    broadcast_statement(GUARD, SWITCH, switch_timestamp);

    /*
     * 10. Wait until both clocks reach T. This avoids query failures but is not needed for
     * correctness. The wait for queries started before T may end immediately, so it is omitted.
     */
#ifndef NO_WAIT_10
    server[SOURCE].clock >= switch_timestamp;
    server[TARGET].clock >= switch_timestamp;
#endif

    /* 11. Set the guards to FENCE: a query started before T can reach a server at any time. */
fence:
#ifndef NO_FENCE
    broadcast_statement(GUARD, FENCE, switch_timestamp);
#endif

    /* 12. Drain queries started before T: one may have read a SWITCH guard but have no snapshot. */
#ifndef NO_WAIT_12
    !(query_start_time < switch_timestamp && is_in_race_window(SOURCE));
    !(query_start_time < switch_timestamp && is_in_race_window(TARGET));
#endif

    /* 13. Drop OLD. */
    send_statement(DROP, SOURCE, 0, 0);

    /* 14. Unblock merges and write the SETTLED record. */
unblock_merges:
    switch_timestamp = 0;
    broadcast_statement(BLOCK_MERGES, false, 0);
    broadcast_statement(RECORD, SETTLED, 0);

    /* 15. Drain running queries, which may still read the dropped part. Set the guards to IDLE. */
reset_guards:
#ifndef NO_WAIT_15
    is_query_awaited = is_query_running;
    !is_query_awaited;
#endif
    broadcast_statement(GUARD, IDLE, 0);
    broadcast_statement(RECORD, NO_RECORD, 0);
    goto finish;

roll_back:
    switch_timestamp = 0;
    broadcast_statement(GUARD, HIDE, 0);
    send_statement(DROP, TARGET, 0, 0);
    goto unblock_merges;

    /* A new coordinator closes the crashed one's sessions, then recovers from the records only. */
crash:
    atomic { switch_timestamp = 0; first_server = 0 }
#ifndef NO_SESSION_FENCE
    d_step { clear_delayed_statement() }
#endif
    if
    :: is_highest_record(NO_RECORD) -> goto finish
    :: is_highest_record(INTENT) -> goto roll_back
    :: is_highest_record(SETTLED) -> goto reset_guards
    :: d_step {
           is_highest_record(COMMITTED) ->
           switch_timestamp =
           server[(server[SOURCE].record == COMMITTED -> SOURCE : TARGET)].record_timestamp
       }
       /* Otherwise an INTENT record could be deleted last, and roll back a completed swap. */
#ifndef NO_RECORD_REPAIR
       broadcast_statement(RECORD, COMMITTED, switch_timestamp);
#endif
       if
       :: server[SOURCE].part_state == ACTIVE -> goto switch_over
       :: else -> goto fence
       fi
    fi;

finish:
    is_finished = true
}

/* ---- Final state ---- */

#define is_idle(s) \
    (server[s].guard == IDLE && !server[s].merges_blocked && server[s].record == NO_RECORD)

init {
    bool is_stored_exactly_once, is_cleaned_up;

    atomic { server[SOURCE].part_state = ACTIVE; run environment(); run reader();
             run coordinator() }
#if defined(REACH)
end:
    atomic { REACH -> assert(false) }
#elif !defined(READS_ONLY)
    atomic {
        is_finished ->
        is_stored_exactly_once = (is_stored(SOURCE) + is_stored(TARGET) == 1);
        is_cleaned_up = (is_idle(SOURCE) && is_idle(TARGET));
        assert(is_stored_exactly_once);
        assert(is_cleaned_up)
    }
#endif
}

/*
 * The cutover protocol: `shunt shards apply` moves a key from a source to a target, so that no
 * acknowledged write is lost, and a read either fails or returns the key's current row once.
 * tests/model/test_switch_model.py checks this model.
 *
 * Modeled: one row, its capture log and fence, and the metadata of both shards. The target is the
 * metadata shard. One statement goes through a router that may stall between any two steps.
 * (A failed statement has no effect, so a retry is equivalent to sending it later.) One more write
 * bypasses that router. The job may crash twice, at any step. After a crash, its write pause is
 * resolved and the job is rerun, to complete or abort the move.
 *
 * Assumptions:
 *  - Clocks advance at the same rate, so a lease or a permit has expired after its duration.
 *  - Transactions are atomic, durable and instantaneous, so none is open or prepared while a
 *    trigger is created or the fence is locked.
 *  - One job or recovering router is active at a time. No process continues after losing the
 *    cluster lock, and no statement of a crashed job is delivered late.
 *  - Only the job writes to the target's copy before the cutover.
 *
 * Not modeled:
 *  - Server restarts and failover, a separate metadata shard, and adding or removing shards.
 *  - Consecutive moves, such as a revert, and therefore a router that is two map versions behind.
 *  - Additional rows and tables: chunks, unique values, shared tables, and cross-shard writes.
 *  - Client transactions and their stale snapshots.
 *  - The SQL of the triggers and of the ownership filter.
 *  - Liveness. The job cannot deadlock, but the duration of a write pause is unbounded.
 *
 * -DNO_<STEP> removes a safeguard. -DREADS_ONLY checks only the router's read results, and
 * -DWRITES_ONLY checks only the stored rows.
 * -DREACH=<condition> fails an assertion if the condition is reachable.
 * -DMAX_CRASHES=0 disables crashes.
 */

#define SOURCE 0
#define TARGET 1
#define METADATA_SHARD TARGET
#ifndef MAX_CRASHES
#define MAX_CRASHES 2
#endif

/* A row is 0 if absent. Otherwise it is the STORED bit plus one bit for each applied write. */
#define STORED 1
#define ROUTED 2
#define DIRECT 4
byte row[2];
byte acknowledged_writes = STORED;

mtype = { NONE, CAPTURE, GUARD };
mtype trigger = NONE;  /* the trigger installed on the source */
byte captured_writes;  /* the capture log, as a bit mask of writes */
bool is_fence_locked, is_fence_closed;  /* state of the source's write fence */
bool is_pause_requested;  /* the metadata shard requests routers to pause */

/* A map's version is the index of the shard that owns the key, so the newer map is greater. */
typedef ShardMetadata {
    bit map;
    bool is_pause_prepared;
    bool is_resharding;  /* a shard may store rows that it does not own */
    byte epoch;
    byte reshard_epoch
}
ShardMetadata metadata[2];
#define ACTIVE_MAP metadata[METADATA_SHARD].map

/* The router's cached view of the shard metadata. */
ShardMetadata topology;
bool has_lease[2], saw_prepared_pause[2];
bool has_permit, is_paused;
bool is_write_in_flight;  /* a pause waits for this write to finish */

/* The topology that the statement was routed with when it left the query buffer. */
ShardMetadata route;
bool is_route_leased;

/* ---- Shards ---- */

#ifdef NO_FENCE
#define is_write_blocked(s) false
#define is_fenced false
#else
#define is_write_blocked(s) (s == SOURCE && trigger == CAPTURE && is_fence_locked)
#define is_fenced (trigger == CAPTURE && is_fence_closed)
#endif
#define rejects_write(s) (s == SOURCE && (is_fenced || trigger == GUARD))

/* Applies the write on shard s as an upsert, unless the shard rejects it. */
inline write_row(s, write_bit) {
    if
    :: rejects_write(s)
    :: else ->
       row[s] = row[s] | STORED | write_bit;
       captured_writes = captured_writes | (s == SOURCE && trigger == CAPTURE -> write_bit : 0);
       acknowledged_writes = acknowledged_writes | write_bit
    fi
}

/* Writes to the source at any time, or to the target as a router with the new map would. */
proctype direct_writer() {
end:
    if
    :: d_step { !is_write_blocked(SOURCE) -> write_row(SOURCE, DIRECT) }
    :: d_step { ACTIVE_MAP == TARGET -> write_row(TARGET, DIRECT) }
    fi
}

/* ---- Router ---- */

inline copy_metadata(destination, source) {
    destination.map = source.map; destination.is_resharding = source.is_resharding;
    destination.epoch = source.epoch; destination.reshard_epoch = source.reshard_epoch
}

inline merge_metadata(s) {
    if
    :: metadata[s].map > topology.map ->
       topology.map = metadata[s].map; saw_prepared_pause[SOURCE] = false;
       saw_prepared_pause[TARGET] = false
    :: else
    fi;
    if
    :: metadata[s].epoch > topology.epoch ->
       topology.epoch = metadata[s].epoch; topology.is_resharding = metadata[s].is_resharding;
       topology.reshard_epoch = metadata[s].reshard_epoch
    :: else
    fi
}

#define is_pause_pending (saw_prepared_pause[SOURCE] || saw_prepared_pause[TARGET])

/* TopologyMonitor: reading a shard's metadata renews the lease on that shard. */
inline poll_shard(s) {
    merge_metadata(s);
    has_lease[s] = true;
    saw_prepared_pause[s] = (metadata[s].is_pause_prepared && metadata[s].map == topology.map);
    has_permit = (has_permit && is_pause_pending);
    is_paused = (is_paused && is_pause_pending)
}

/* PauseListener: registers on the metadata shard, and checks for a pause request or a newer map. */
inline poll_pause_request() {
    if
    :: ACTIVE_MAP > topology.map ->
       merge_metadata(METADATA_SHARD); has_permit = false; is_paused = false
    :: else -> has_permit = true; is_paused = is_pause_requested
    fi
}

bool is_statement_finished;
proctype topology_monitor() {
end:
    do
    :: d_step { !is_statement_finished -> poll_shard(SOURCE) }
    :: d_step { !is_statement_finished -> poll_shard(TARGET) }
    :: d_step { !is_statement_finished && is_pause_pending -> poll_pause_request() }
    od
}

#define is_routable(s) (has_lease[s] && (!saw_prepared_pause[s] || has_permit) && !is_paused)
#define targets_shard(s) (is_scatter || route.map == s)

#ifdef NO_ROUTE_VALIDATION
#define is_route_valid true
#else
#define is_route_valid \
    (is_route_leased || \
     topology.map == route.map && topology.reshard_epoch == route.reshard_epoch && \
     (!targets_shard(SOURCE) || has_lease[SOURCE]) && \
     (!targets_shard(TARGET) || has_lease[TARGET]))
#endif

#ifdef NO_FILTER
#define visible_row(s) row[s]
#else
#define visible_row(s) (is_scatter && route.is_resharding && route.map != s -> 0 : row[s])
#endif
#define read_shard(s) \
    d_step { targets_shard(s) && !is_shard_read[s] -> is_shard_read[s] = true; \
             read_result[s] = visible_row(s) }
#define is_read_complete(s) (is_shard_read[s] || !targets_shard(s))

inline resolve_route() {
    copy_metadata(route, topology); is_route_leased = true
}

/* Conditions for REACH. */
bool has_read_with_two_copies, has_read_new_owner, is_write_rejected;
#define READ_WITH_TWO_COPIES has_read_with_two_copies
#define READ_NEW_OWNER has_read_new_owner
#define LATE_WRITE_REJECTED is_write_rejected
#define COMMIT \
    (is_finished && crash_count && ACTIVE_MAP == TARGET && \
     row[TARGET] == (STORED | ROUTED | DIRECT))
#define ABORT (is_finished && ACTIVE_MAP == SOURCE)
#ifdef REACH
#define record_condition(flag, condition) flag = (condition)
#else
#define record_condition(flag, condition) skip
#endif

proctype statement() {
    bool is_scatter;
    byte required_writes;  /* the writes acknowledged before this statement started */
    bool is_shard_read[2];
    byte read_result[2];
    bool is_read_exactly_once, is_read_up_to_date;

    if
#ifndef WRITES_ONLY
    :: d_step { is_routable(topology.map) -> resolve_route();
                required_writes = acknowledged_writes }
    :: d_step { is_routable(SOURCE) && is_routable(TARGET) -> resolve_route();
                required_writes = acknowledged_writes; is_scatter = true }
#endif
#ifndef READS_ONLY
    :: atomic { is_routable(topology.map) -> resolve_route(); is_write_in_flight = true;
                goto send_write }
#endif
    fi;
    do
    :: read_shard(SOURCE)
    :: read_shard(TARGET)
    :: atomic {
           is_read_complete(SOURCE) && is_read_complete(TARGET) ->
           if
           :: is_route_valid ->
              is_read_exactly_once = ((read_result[SOURCE] != 0) + (read_result[TARGET] != 0) == 1);
              is_read_up_to_date = (((read_result[SOURCE] | read_result[TARGET]) &
                                     required_writes) == required_writes);
              assert(is_read_exactly_once);
              assert(is_read_up_to_date);
              record_condition(has_read_with_two_copies, is_scatter && row[SOURCE] && row[TARGET]);
              record_condition(has_read_new_owner, (read_result[TARGET] & DIRECT) != 0)
           :: else
           fi;
           goto reset_router
       }
    od;

send_write:
    if
    :: atomic {
           !is_write_blocked(route.map) ->
           record_condition(is_write_rejected, rejects_write(route.map));
           write_row(route.map, ROUTED);
           goto reset_router
       }
    /* An UPDATE that matches no row fires no trigger. */
    :: !row[route.map] -> atomic {
           acknowledged_writes = acknowledged_writes | (is_route_valid -> ROUTED : 0);
           goto reset_router
       }
    fi;

    /* The router's state is not read again, so resetting it reduces the state space. */
reset_router:
    atomic {
        is_statement_finished = true; is_write_in_flight = false; has_permit = false;
        is_paused = false; is_route_leased = false;
        is_scatter = false; required_writes = 0; is_read_exactly_once = false;
        is_read_up_to_date = false;
        topology.map = 0; topology.is_resharding = false; topology.epoch = 0;
        topology.reshard_epoch = 0;
        copy_metadata(route, topology);
        has_lease[SOURCE] = false; saw_prepared_pause[SOURCE] = false;
        is_shard_read[SOURCE] = false; read_result[SOURCE] = 0;
        has_lease[TARGET] = false; saw_prepared_pause[TARGET] = false;
        is_shard_read[TARGET] = false; read_result[TARGET] = 0
    }
}

/* ---- Job actions ---- */

byte crash_count;
bool is_finished;

/* Executes the action atomically. The job may crash after each step. */
#define run_step(action) atomic { action; if :: skip :: crash_count < MAX_CRASHES -> goto crash fi }

inline wait_for_lease_expiry() {
    atomic { has_lease[SOURCE] = false; has_lease[TARGET] = false; is_route_leased = false }
}

inline prepare_pause() {
    run_step(is_pause_requested = false; metadata[METADATA_SHARD].is_pause_prepared = true);
    run_step(metadata[SOURCE].is_pause_prepared = true)
}

/* Ends the write pause. The metadata shard's map is authoritative and is copied to the source. */
inline resolve_pause() {
    run_step(metadata[METADATA_SHARD].is_pause_prepared = false; is_pause_requested = false);
    run_step(metadata[SOURCE].is_pause_prepared = false; metadata[SOURCE].map = ACTIVE_MAP;
             is_fence_closed = (is_fence_closed && ACTIVE_MAP == TARGET))
}

#define latest_epoch \
    (metadata[SOURCE].epoch > metadata[TARGET].epoch -> \
     metadata[SOURCE].epoch : metadata[TARGET].epoch)

/* The metadata shard is updated first when a move starts, and last when it ends. */
inline publish_reshard_state(first_shard, is_in_progress) {
    run_step(metadata[first_shard].epoch = latest_epoch + 1;
             metadata[first_shard].is_resharding = is_in_progress;
             metadata[first_shard].reshard_epoch =
                 (is_in_progress -> metadata[first_shard].epoch :
                                    metadata[METADATA_SHARD].reshard_epoch));
    run_step(metadata[1 - first_shard].epoch = metadata[first_shard].epoch;
             metadata[1 - first_shard].is_resharding = is_in_progress;
             metadata[1 - first_shard].reshard_epoch = metadata[first_shard].reshard_epoch)
}

/* ---- Protocol ---- */

proctype job() {
    byte snapshot, log_entries;
    bool is_pause_prepared_early;  /* a small job prepares the cutover's pause before it copies */

    /* 1. Publish that shards may store copies, and wait until every older lease has expired. */
begin:
    publish_reshard_state(METADATA_SHARD, true);
#ifndef NO_WAIT_BEFORE_COPY
    if
    :: is_pause_prepared_early = true; prepare_pause()
    :: skip
    fi;
    wait_for_lease_expiry();
#endif

    /* 2. Install the capture trigger. Pauses around trigger changes only avoid client deadlocks. */
    run_step(trigger = CAPTURE);

    /* 3. Copy and verify. The row and the log are read in one snapshot. */
    d_step { snapshot = row[SOURCE]; log_entries = captured_writes }
    run_step(row[TARGET] = snapshot; snapshot = 0);
    run_step(captured_writes = captured_writes & ~log_entries; log_entries = 0);

    /* 4. Prepare the pause. From this step on, a router needs a permit to execute statements. */
    if
    :: atomic { is_pause_prepared_early -> is_pause_prepared_early = false }
    :: else ->
       prepare_pause();
#ifndef NO_WAIT_BEFORE_PAUSE
       wait_for_lease_expiry()
#endif
    fi;

    /* 5. Pause the routers. A stalled router may still have a write in flight. */
#ifndef NO_PAUSE
    run_step(is_pause_requested = true);
    if
    :: is_paused && !is_write_in_flight
    :: has_permit = false
    fi;
#endif

    /* 6. Lock the fence, apply the remaining capture log, and close the fence. */
    run_step(is_fence_locked = true);
#ifndef NO_CATCH_UP
    d_step { snapshot = row[SOURCE]; log_entries = captured_writes }
    run_step(row[TARGET] = (log_entries -> snapshot : row[TARGET]); snapshot = 0; log_entries = 0);
#endif
    run_step(is_fence_closed = true; is_fence_locked = false);

    /* 7. Commit the new map on the metadata shard. */
    run_step(metadata[METADATA_SHARD].map = TARGET;
             metadata[METADATA_SHARD].is_pause_prepared = false);
    resolve_pause();

    /* 8. Wait until no router accepts a read of the old row. Install the guard, or stop capture. */
clean_up:
#ifndef NO_WAIT_BEFORE_CLEANUP
    wait_for_lease_expiry();
#endif
#ifdef NO_GUARD
    run_step(trigger = NONE);
#else
    run_step(trigger = (ACTIVE_MAP == TARGET -> GUARD : NONE));
#endif

    /* 9. Delete the row from the shard that does not own it in the active map. */
    run_step(row[1 - ACTIVE_MAP] = 0);

    /* 10. Drop the capture log and the fence, and clear the resharding state. */
    run_step(captured_writes = 0; is_fence_closed = false);
    publish_reshard_state(SOURCE, false);
    goto finish;

    /* A router or the next run of the job resolves the pause. Both execute the same steps. */
crash:
    atomic { crash_count++; is_pause_prepared_early = false; is_fence_locked = false; snapshot = 0;
             log_entries = 0 }
    resolve_pause();
    if
    :: ACTIVE_MAP == SOURCE -> goto begin
    :: metadata[METADATA_SHARD].is_resharding -> goto clean_up
    :: !metadata[METADATA_SHARD].is_resharding
    fi;

finish:
    is_finished = true
}

/* ---- Assertions on the stored state ---- */

#define has_acknowledged_writes ((row[ACTIVE_MAP] & acknowledged_writes) == acknowledged_writes)
#define is_idle(s) \
    (metadata[s].map == ACTIVE_MAP && !metadata[s].is_pause_prepared && !metadata[s].is_resharding)

init {
    bool no_write_lost, is_cleaned_up;

    atomic { row[SOURCE] = STORED; run topology_monitor(); run statement(); run direct_writer();
             run job() }
#if defined(REACH)
end:
    atomic { REACH -> assert(false) }
#elif !defined(READS_ONLY)
end:
    if
    :: atomic { !has_acknowledged_writes -> assert(no_write_lost) }
    :: atomic {
           is_finished &&
               !(is_idle(SOURCE) && is_idle(TARGET) && !row[1 - ACTIVE_MAP] && !is_fence_closed) ->
           assert(is_cleaned_up)
       }
    fi
#endif
}

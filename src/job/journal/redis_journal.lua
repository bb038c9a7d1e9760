-- The server side of the Redis journal. Each call is one transaction, and is safe to repeat after a
-- lost reply. The keys are:
--
--   shunt:format, shunt:last_job, shunt:last_unit
--   shunt:jobs               sorted set of job ids
--   shunt:unfinished         hash: kind and job key -> job id
--   shunt:job:N              hash; the post:TOPIC fields are optional
--   shunt:job:N:queue        sorted set: unit id -> earliest claim time
--   shunt:job:N:leases       sorted set: unit id -> lease expiry time
--   shunt:job:N:processes    sorted set: session id -> heartbeat expiry time
--   shunt:job:N:units, :done lists of units
--   shunt:unit:N             hash
--
-- All timestamps come from the Redis server's clock. A reply is a list of strings whose first
-- element is 'ok' or an error code.

-- Redis 3 and 4 allow writes after TIME only if the script replicates its effects.
if redis.replicate_commands then redis.replicate_commands() end

local call_redis = redis.call
local QUEUED, RUNNING, DONE, OBSOLETE = '0', '1', '3', '4'
local server_time = call_redis('TIME')
local now_ms = server_time[1] * 1000 + math.floor(server_time[2] / 1000)

local argument_index = 0
local function read_argument()
  argument_index = argument_index + 1
  return ARGV[argument_index]
end
local function read_remaining_arguments()
  local values = {}
  while argument_index < #ARGV do values[#values + 1] = read_argument() end
  return values
end

local format_version = read_argument()
local session_id = read_argument()
local lease_ttl_ms = read_argument()
local action = read_argument()
local job_id = read_argument()
local incarnation_id = read_argument()
local job_hash_key = 'shunt:job:' .. job_id
local function get_job_field(field) return call_redis('HGET', job_hash_key, field) end
local function get_unit_key(unit_id) return 'shunt:unit:' .. unit_id end
-- Unit ids are zero-padded, because a sorted set orders members with equal scores as strings.
local function pad_unit_id(unit_id) return string.format('%012d', unit_id) end

local function is_process_alive(process_session_id)
  return process_session_id and
      tonumber(call_redis('ZSCORE', job_hash_key .. ':processes', process_session_id) or 0) > now_ms
end

local function append_unit_fields(reply, unit_id)
  local values =
      call_redis('HMGET', get_unit_key(unit_id), 'label', 'work', 'amount', 'notes', 'id', 'step',
                 'failures', 'lease', 'state', 'error')
  for _, value in ipairs(values) do reply[#reply + 1] = value end
  return reply
end

local function set_unit_state(unit_id, state, due_time_ms)
  call_redis('HSET', get_unit_key(unit_id), 'state', state)
  if state ~= QUEUED and state < DONE then
    return call_redis('ZADD', job_hash_key .. ':leases', now_ms + lease_ttl_ms, unit_id)
  end
  call_redis('ZREM', job_hash_key .. ':leases', unit_id)
  if state == QUEUED then
    return call_redis('ZADD', job_hash_key .. ':queue', due_time_ms, unit_id)
  end
  call_redis('ZREM', job_hash_key .. ':queue', unit_id)
  local size = call_redis('HGET', get_unit_key(unit_id), 'amount')
  if state == DONE then
    call_redis('HINCRBY', job_hash_key, 'units_done', 1)
    call_redis('HINCRBY', job_hash_key, 'amount_done', size)
    call_redis('RPUSH', job_hash_key .. ':done', unit_id)
  else
    call_redis('HINCRBY', job_hash_key, 'units', -1)
    if size ~= '0' then call_redis('HINCRBY', job_hash_key, 'amount', '-' .. size) end
  end
end

local function revoke_lease(unit_id, state)
  call_redis('HSET', get_unit_key(unit_id), 'holder', '')
  set_unit_state(unit_id, state, 0)
end

local function list_open_units(max_count)
  local unit_ids = call_redis('ZRANGE', job_hash_key .. ':leases', 0, max_count - 1)
  for _, unit_id in ipairs(call_redis('ZRANGE', job_hash_key .. ':queue', 0, max_count - 1)) do
    unit_ids[#unit_ids + 1] = unit_id
  end
  return unit_ids
end

local function remove_from_unfinished()
  if call_redis('HGET', 'shunt:unfinished', get_job_field('name')) == job_id then
    call_redis('HDEL', 'shunt:unfinished', get_job_field('name'))
  end
end

-- Renews the session's heartbeat and the leases of the unit ids in the remaining arguments, and
-- returns those ids as a set. The lease of an unlisted unit expires, so a unit is also requeued if
-- the reply to its claim was lost, or if Redis lost the record of its completion.
local function renew_leases()
  local held_unit_ids = {}
  call_redis('ZADD', job_hash_key .. ':processes', now_ms + lease_ttl_ms, session_id)
  for _, unpadded_id in ipairs(read_remaining_arguments()) do
    local unit_id = pad_unit_id(unpadded_id)
    held_unit_ids[unit_id] = true
    if call_redis('HGET', get_unit_key(unit_id), 'holder') == session_id then
      call_redis('ZADD', job_hash_key .. ':leases', 'XX', now_ms + lease_ttl_ms, unit_id)
    end
  end
  return held_unit_ids
end

local actions = {}

function actions.list_jobs()
  local reply = call_redis('ZREVRANGEBYSCORE', 'shunt:jobs', '+inf', 0, 'LIMIT', 0, read_argument())
  for _, unfinished_job_id in ipairs(call_redis('HVALS', 'shunt:unfinished')) do
    reply[#reply + 1] = unfinished_job_id
  end
  table.insert(reply, 1, 'ok')
  return reply
end

function actions.acquire_job()
  local kind = read_argument()
  local job_key = read_argument()
  local size_unit = read_argument()
  local worker_count = read_argument()
  local is_shared = read_argument()
  local replans_on_resume, directory, arguments = read_argument(), read_argument(), read_argument()
  local job_name = kind .. '\0' .. job_key
  job_id = call_redis('HGET', 'shunt:unfinished', job_name) or
      tostring(call_redis('INCR', 'shunt:last_job'))
  job_hash_key = 'shunt:job:' .. job_id
  if call_redis('HSETNX', 'shunt:unfinished', job_name, job_id) == 1 then
    call_redis('SET', 'shunt:format', format_version)
    call_redis('ZADD', 'shunt:jobs', job_id, job_id)
    call_redis('HMSET', job_hash_key, 'name', job_name, 'birth', session_id, 'kind', kind,
               'subject', job_key, 'measure', size_unit, 'workers', worker_count,
               'shared', is_shared, 'started', server_time[1], 'state', 0, 'rate', 0,
               'hours', 'always', 'cursor', '', 'runs', 0, 'batches', 0, 'units', 0,
               'units_done', 0, 'amount', 0, 'amount_done', 0)
  end
  local owner_session_id = get_job_field('owner')
  if owner_session_id ~= session_id then
    if is_process_alive(owner_session_id) then
      return {'already_owned', job_id,
              call_redis('ZSCORE', job_hash_key .. ':processes', owner_session_id)}
    end
    call_redis('HMSET', job_hash_key, 'owner', session_id, 'directory', directory,
               'arguments', arguments, 'wish', 0, 'status', '')
    call_redis('HINCRBY', job_hash_key, 'runs', 1)
    call_redis('ZREMRANGEBYSCORE', job_hash_key .. ':processes', 0, now_ms)
    for _, unit_id in ipairs(list_open_units(0)) do
      call_redis('HSET', get_unit_key(unit_id), 'failures', 0)
      revoke_lease(unit_id, replans_on_resume == '1' and OBSOLETE or QUEUED)
    end
  end
  renew_leases()
  return {'ok', job_id, get_job_field('birth'), get_job_field('batches')}
end

function actions.join_job()
  if get_job_field('shared') ~= '1' then return {'not_shared'} end
  renew_leases()
  return {'ok', get_job_field('birth')}
end

function actions.record_heartbeat() renew_leases() end

function actions.leave_job()
  call_redis('ZREM', job_hash_key .. ':processes', session_id)
  for _, unit_id in ipairs(call_redis('ZRANGE', job_hash_key .. ':leases', 0, -1)) do
    if call_redis('HGET', get_unit_key(unit_id), 'holder') == session_id then
      call_redis('ZADD', job_hash_key .. ':leases', 0, unit_id)
    end
  end
end

function actions.delete_job()
  for _, unit_id in ipairs(call_redis('LRANGE', job_hash_key .. ':units', 0, -1)) do
    call_redis('DEL', get_unit_key(unit_id))
  end
  remove_from_unfinished()
  call_redis('ZREM', 'shunt:jobs', job_id)
  call_redis('DEL', job_hash_key)
  for _, key_suffix in ipairs({'queue', 'leases', 'processes', 'units', 'done'}) do
    call_redis('DEL', job_hash_key .. ':' .. key_suffix)
  end
end

function actions.get_fields()
  return {'ok', is_process_alive(get_job_field('owner')) and '1' or '0',
          tostring(call_redis('ZCOUNT', job_hash_key .. ':processes', now_ms + 1, '+inf')),
          unpack(call_redis('HMGET', job_hash_key, unpack(read_remaining_arguments())))}
end

function actions.set_fields()
  call_redis('HMSET', job_hash_key, unpack(read_remaining_arguments()))
end

function actions.set_state()
  local state, batch_count = read_argument(), read_argument()
  if batch_count ~= '' and batch_count ~= get_job_field('batches') then return {'data_lost'} end
  call_redis('HSET', job_hash_key, 'state', state)
  if state ~= '0' then remove_from_unfinished() end
end

function actions.list_open_units()
  local reply, max_count = {'ok'}, tonumber(read_argument())
  local unit_ids = list_open_units(max_count)
  -- The tail of the queue is included as well, because failed units are requeued there.
  for _, unit_id in ipairs(call_redis('ZREVRANGE', job_hash_key .. ':queue', 0, max_count - 1)) do
    if call_redis('ZRANK', job_hash_key .. ':queue', unit_id) >= max_count then
      unit_ids[#unit_ids + 1] = unit_id
    end
  end
  for _, unit_id in ipairs(unit_ids) do append_unit_fields(reply, unit_id) end
  return reply
end

function actions.list_done_units()
  local reply = {'ok'}
  local unit_ids = call_redis('LRANGE', job_hash_key .. ':done', read_argument(), read_argument())
  for _, unit_id in ipairs(unit_ids) do
    append_unit_fields(reply, unit_id)
  end
  return reply
end

-- The owner passes the number of batches that it has appended. A lower stored count means that
-- Redis lost batches, and planning from the owner's cursor would skip their units.
function actions.append_batch()
  local expected_count, stored_count = tonumber(read_argument()), tonumber(get_job_field('batches'))
  if stored_count == expected_count + 1 then return end
  if stored_count ~= expected_count then return {'data_lost'} end
  call_redis('HMSET', job_hash_key, 'batches', expected_count + 1, 'cursor', read_argument())
  while argument_index < #ARGV do
    local label = read_argument()
    local payload = read_argument()
    local size = read_argument()
    local step_data = read_argument()
    local unit_id = pad_unit_id(call_redis('INCR', 'shunt:last_unit'))
    call_redis('HMSET', get_unit_key(unit_id), 'id', unit_id, 'label', label, 'work', payload,
               'amount', size, 'notes', step_data, 'step', '', 'failures', 0, 'lease', 0,
               'error', '')
    call_redis('RPUSH', job_hash_key .. ':units', unit_id)
    call_redis('HINCRBY', job_hash_key, 'units', 1)
    call_redis('HINCRBY', job_hash_key, 'amount', size)
    set_unit_state(unit_id, QUEUED, now_ms)
  end
end

function actions.claim_unit()
  local held_unit_ids = renew_leases()
  if get_job_field('state') ~= '0' or not is_process_alive(get_job_field('owner')) then return end
  for _, unit_id in ipairs(call_redis('ZRANGEBYSCORE', job_hash_key .. ':leases', 0, now_ms)) do
    revoke_lease(unit_id, QUEUED)
  end
  local unit_id = call_redis('ZRANGEBYSCORE', job_hash_key .. ':queue', 0, now_ms, 'LIMIT', 0, 1)[1]
  if not unit_id or held_unit_ids[unit_id] then return end
  call_redis('ZREM', job_hash_key .. ':queue', unit_id)
  call_redis('HINCRBY', get_unit_key(unit_id), 'lease', 1)
  call_redis('HSET', get_unit_key(unit_id), 'holder', session_id)
  set_unit_state(unit_id, RUNNING)
  return append_unit_fields({'ok'}, unit_id)
end

function actions.update_unit()
  local unit_id = pad_unit_id(read_argument())
  local lease_epoch = read_argument()
  local state = read_argument()
  local retry_delay_ms = read_argument()
  local error_message = read_argument()
  local holder_session_id, current_epoch, old_state =
      unpack(call_redis('HMGET', get_unit_key(unit_id), 'holder', 'lease', 'state'))
  if holder_session_id ~= session_id or current_epoch ~= lease_epoch then return {'ok', 'stale'} end
  if old_state == QUEUED or old_state >= DONE then
    return {'ok', old_state == state and 'stored' or 'stale'}
  end
  call_redis('HMSET', get_unit_key(unit_id), 'step', read_argument(), 'notes', read_argument(),
             'failures', read_argument())
  if error_message ~= '' then call_redis('HSET', get_unit_key(unit_id), 'error', error_message) end
  set_unit_state(unit_id, state, now_ms + retry_delay_ms)
  return {'ok', 'stored'}
end

local stored_format_version = call_redis('GET', 'shunt:format')
if stored_format_version and stored_format_version ~= format_version then
  return {'format_mismatch', stored_format_version}
end
local is_owner = read_argument() == '1'
if job_id ~= '0' then
  if not get_job_field('birth') then
    return {incarnation_id == '' and 'not_found' or 'data_lost'}
  end
  if incarnation_id ~= '' and incarnation_id ~= get_job_field('birth') then return {'data_lost'} end
  if is_owner and get_job_field('owner') ~= session_id then return {'ownership_lost'} end
end
return actions[action]() or {'ok'}

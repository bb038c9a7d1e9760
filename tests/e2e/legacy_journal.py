"""Writes format 1 journals without `posts`, containing a dml job killed in its first work unit."""

import sqlite3

JOB_ARGUMENTS = "dml\0mysql://root@db1/shop\0UPDATE t SET n = n + 1\0--execute"

SQLITE_SCHEMA = """
PRAGMA application_id = 0x73686e74;
PRAGMA user_version = 1;
CREATE TABLE jobs (
  id INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT, subject TEXT, measure TEXT, directory TEXT,
  arguments TEXT, state INT DEFAULT 0, wish INT DEFAULT 0, workers INT, rate INT DEFAULT 0,
  hours TEXT DEFAULT 'always', cursor TEXT DEFAULT '', status TEXT DEFAULT '',
  started TEXT DEFAULT CURRENT_TIMESTAMP, runs INT DEFAULT 0, shared INT, units INT DEFAULT 0,
  units_done INT DEFAULT 0, amount INT DEFAULT 0, amount_done INT DEFAULT 0);
CREATE TABLE units (
  id INTEGER PRIMARY KEY, job INT, label TEXT, work TEXT, amount INT, notes TEXT,
  step TEXT DEFAULT '', failures INT DEFAULT 0, lease INT DEFAULT 0, state INT DEFAULT 0,
  error TEXT DEFAULT '', due INT);
CREATE INDEX queue ON units (job, state, due);
CREATE TRIGGER unit_added AFTER INSERT ON units BEGIN
  UPDATE jobs SET units = units + 1, amount = amount + new.amount WHERE id = new.job;
END;
CREATE TRIGGER unit_ended AFTER UPDATE OF state ON units WHEN old.state < 3 AND new.state >= 3 BEGIN
  UPDATE jobs SET units_done = units_done + 1, amount_done = amount_done + new.amount
    WHERE id = new.job AND new.state = 3;
  UPDATE jobs SET units = units - 1, amount = amount - new.amount
    WHERE id = new.job AND new.state = 4;
END;
"""

REDIS_SETUP_SCRIPT = r"""
local call, job_key, owner, unit = redis.call, ARGV[1], 'fef0a3b02227', '000000000001'
local job_name = 'dml\0' .. job_key
call('MSET', 'shunt:format', 1, 'shunt:last_job', 1, 'shunt:last_unit', 1)
call('ZADD', 'shunt:jobs', 1, 1)
call('HSET', 'shunt:unfinished', job_name, 1)
call('HSET', 'shunt:job:1', 'name', job_name, 'birth', owner, 'owner', owner, 'kind', 'dml',
     'subject', job_key, 'measure', 'rows', 'directory', '/srv', 'arguments', 'dml\0--execute',
     'state', 0, 'wish', 0, 'workers', 1, 'rate', 5, 'hours', 'always', 'cursor', '{}',
     'status', '', 'started', 1700000000, 'runs', 1, 'shared', 0, 'batches', 1, 'units', 1,
     'units_done', 0, 'amount', 20, 'amount_done', 0)
call('ZADD', 'shunt:job:1:leases', 1700000010000, unit)
call('ZADD', 'shunt:job:1:processes', 1700000010000, owner)
call('RPUSH', 'shunt:job:1:units', unit)
call('HSET', 'shunt:unit:' .. unit, 'id', unit, 'label', '1 to 20', 'work', 1, 'amount', 20,
     'notes', '', 'step', '', 'failures', 0, 'lease', 1, 'error', '', 'state', 1, 'holder', owner)
return 'written'
"""


def write_sqlite_journal(path, job_key="shop.t at db1:3306"):
    path.parent.mkdir(exist_ok=True)
    with sqlite3.connect(path) as connection:
        connection.executescript(SQLITE_SCHEMA)
        connection.execute(
            "INSERT INTO jobs (kind, subject, measure, directory, arguments, workers, rate, cursor,"
            " runs, shared) VALUES ('dml', ?, 'rows', '/srv', ?, 1, 5, '{}', 1, 0)",
            [job_key, JOB_ARGUMENTS],
        )
        connection.execute(
            "INSERT INTO units VALUES (1, 1, '1 to 20', '1', 20, '', '', 0, 1, 1, '', 0)"
        )
    connection.close()


def write_redis_journal(redis, job_key):
    assert redis.run_command("EVAL", REDIS_SETUP_SCRIPT, "0", job_key) == "written"

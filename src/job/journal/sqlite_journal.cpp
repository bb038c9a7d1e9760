#include <fcntl.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <format>
#include <set>

#include "base/file_descriptor.h"
#include "base/unix_time.h"
#include "job/journal/backends.h"
#include "job/journal/sqlite_connection.h"

namespace shunt::job {
namespace {

constexpr int64_t kApplicationId = 0x73686e74;  // These are the ASCII bytes "shnt".

constexpr std::array kSchemaStatements = {
    R"(CREATE TABLE jobs (
         id INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT, subject TEXT, measure TEXT,
         directory TEXT, arguments TEXT,  -- separated by zero bytes
         state INT DEFAULT 0, wish INT DEFAULT 0, workers INT, rate INT DEFAULT 0,
         hours TEXT DEFAULT 'always', cursor TEXT DEFAULT '', status TEXT DEFAULT '',
         started TEXT DEFAULT CURRENT_TIMESTAMP, runs INT DEFAULT 0, shared INT,
         units INT DEFAULT 0, units_done INT DEFAULT 0,
         amount INT DEFAULT 0, amount_done INT DEFAULT 0))",
    R"(CREATE TABLE units (
         id INTEGER PRIMARY KEY, job INT, label TEXT, work TEXT, amount INT, notes TEXT,
         step TEXT DEFAULT '', failures INT DEFAULT 0, lease INT DEFAULT 0, state INT DEFAULT 0,
         error TEXT DEFAULT '', due INT  -- milliseconds since 1970
       ))",
    "CREATE INDEX queue ON units (job, state, due)",
    // Triggers maintain the totals incrementally, so get_totals() takes constant time.
    R"(CREATE TRIGGER unit_added AFTER INSERT ON units BEGIN
         UPDATE jobs SET units = units + 1, amount = amount + new.amount WHERE id = new.job;
       END)",
    R"(CREATE TRIGGER unit_ended AFTER UPDATE OF state ON units
       WHEN old.state < 3 AND new.state >= 3 BEGIN
         UPDATE jobs SET units_done = units_done + 1, amount_done = amount_done + new.amount
           WHERE id = new.job AND new.state = 3;
         UPDATE jobs SET units = units - 1, amount = amount - new.amount
           WHERE id = new.job AND new.state = 4;
       END)"};

// An existing journal of format 1 may lack the `posts` table, so it is created on every open.
constexpr std::string_view kCreatePostsTableSql =
    "CREATE TABLE IF NOT EXISTS posts (job INT, topic TEXT, text TEXT, PRIMARY KEY (job, topic))";

constexpr std::string_view kUnitColumns = "label, work, amount, notes, id, step, failures, lease";

template <typename Number>
int64_t to_int64(Number number) {
  return static_cast<int64_t>(number);
}

WorkUnit read_unit(SqliteConnection::Row& row) {
  return {row.read_text(),
          row.read_text(),
          static_cast<uint64_t>(row.read_integer()),
          row.read_text(),
          row.read_integer(),
          row.read_text(),
          static_cast<int>(row.read_integer()),
          row.read_integer()};
}

// Returns the lock on byte `job_id` of the "-live" file, which the job's owner holds. The kernel
// releases the lock when that process exits.
flock make_job_lock(JobId job_id) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = job_id, .l_len = 1};
}

class SqliteJournal final : public Journal {
 public:
  explicit SqliteJournal(const std::string& path) : db_(path) {
    db_.run_transaction([&] { initialize_schema(path); });
    db_.execute_sql("PRAGMA journal_mode = WAL");
    // With NORMAL, a power failure can lose the last transactions. That is safe because steps are
    // idempotent.
    db_.execute_sql("PRAGMA synchronous = NORMAL");
    std::string lock_file_path = std::filesystem::canonical(path).string() + "-live";
    lock_file_ = FileDescriptor(open(lock_file_path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    if (lock_file_.get() < 0)
      throw NonRetryableError("cannot open the journal lock file {}: {}", lock_file_path,
                              std::strerror(errno));
  }

  JobId acquire_job(const JobDescriptor& descriptor, const Invocation& invocation) override {
    JobId job_id = 0;
    db_.run_transaction([&] {
      job_id = db_.query_integer("SELECT id FROM jobs WHERE kind = ? AND subject = ? AND state = 0",
                                 {descriptor.kind, descriptor.job_key});
      if (job_id == 0) {
        job_id = db_.query_integer(
            "INSERT INTO jobs (kind, subject, measure, workers, shared) VALUES (?, ?, ?, ?, ?)"
            " RETURNING id",
            {descriptor.kind, descriptor.job_key, descriptor.size_unit,
             descriptor.default_worker_count, to_int64(descriptor.is_shared)});
      }
      flock lock = make_job_lock(job_id);
      if (fcntl(lock_file_.get(), F_OFD_SETLK, &lock) != 0) {
        throw make_already_running_error(job_id);
      }
      owned_job_ids_.insert(job_id);
      db_.execute_sql(
          "UPDATE jobs SET directory = ?, arguments = ?, wish = 0, status = '',"
          " runs = runs + 1 WHERE id = ?",
          {invocation.working_directory, encode_arguments(invocation.arguments), job_id});
      db_.execute_sql(
          "UPDATE units SET state = ?, failures = 0, due = 0, lease = lease + 1"
          " WHERE job = ? AND state < 3",
          {to_int64(descriptor.replans_on_resume ? UnitState::kObsolete : UnitState::kQueued),
           job_id});
    });
    return job_id;
  }

  void delete_job(JobId job_id) override {
    db_.run_transaction([&] {
      db_.execute_sql("DELETE FROM units WHERE job = ?", {job_id});
      db_.execute_sql("DELETE FROM posts WHERE job = ?", {job_id});
      db_.execute_sql("DELETE FROM jobs WHERE id = ?", {job_id});
    });
  }

  void join_job(JobId /*job*/) override {
    throw PreconditionError(
        "remote workers require a Redis journal; pass --journal redis://host:port");
  }

  std::vector<JobRecord> list_recent_jobs(int newest_count) override {
    return read_jobs("state = 0 OR id IN (SELECT id FROM jobs ORDER BY id DESC LIMIT ?)",
                     newest_count);
  }

  JobRecord get_job(JobId job_id) override {
    auto job_records = read_jobs("id = ?", job_id);
    if (job_records.empty()) throw make_job_not_found_error(job_id);
    return job_records.front();
  }

  JobTotals get_totals(JobId job_id) override {
    JobTotals totals;
    db_.execute_sql("SELECT units, units_done, amount, amount_done FROM jobs WHERE id = ?",
                    {job_id}, [&](SqliteConnection::Row row) {
                      totals.unit_count = row.read_integer();
                      totals.done_unit_count = row.read_integer();
                      totals.total_size = row.read_integer();
                      totals.done_size = row.read_integer();
                    });
    return totals;
  }

  std::vector<UnitRecord> list_open_units(JobId job_id, size_t max_count) override {
    std::vector<UnitRecord> units;
    db_.execute_sql(std::format("SELECT {}, state, error FROM units WHERE job = ? AND state < 3"
                                " ORDER BY state DESC, error = '', id LIMIT ?",
                                kUnitColumns),
                    {job_id, to_int64(max_count)}, [&](SqliteConnection::Row row) {
                      units.push_back({read_unit(row), static_cast<UnitState>(row.read_integer()),
                                       row.read_text()});
                    });
    return units;
  }

  void for_each_done_unit(JobId job_id,
                          const std::function<void(const WorkUnit&)>& visitor) override {
    db_.execute_sql(std::format("SELECT {} FROM units WHERE job = ? AND state = 3", kUnitColumns),
                    {job_id}, [&](SqliteConnection::Row row) { visitor(read_unit(row)); });
  }

  void set_state(JobId job_id, JobState state) override {
    update_job_column(job_id, "state", to_int64(state));
  }
  void set_status(JobId job_id, const std::string& status_message) override {
    update_job_column(job_id, "status", status_message);
  }
  void set_control_request(JobId job_id, ControlRequest control_request) override {
    update_job_column(job_id, "wish", to_int64(control_request));
  }

  void update_limits(JobId job_id, const JobLimitsUpdate& update) override {
    db_.run_transaction([&] {
      if (update.worker_count) update_job_column(job_id, "workers", *update.worker_count);
      if (update.rate_limit) update_job_column(job_id, "rate", to_int64(*update.rate_limit));
      if (update.time_window) update_job_column(job_id, "hours", update.time_window->to_string());
    });
  }

  void publish_topic(JobId job_id, const std::string& topic, const std::string& content) override {
    db_.execute_sql("REPLACE INTO posts VALUES (?, ?, ?)", {job_id, topic, content});
  }

  std::string read_topic(JobId job_id, const std::string& topic) override {
    std::string content;
    db_.execute_sql("SELECT text FROM posts WHERE job = ? AND topic = ?", {job_id, topic},
                    [&](SqliteConnection::Row row) { content = row.read_text(); });
    return content;
  }

  void append_batch(JobId job_id, const UnitBatch& batch) override {
    db_.run_transaction([&] {
      int64_t due_time_ms = get_unix_time_ms();
      for (const WorkUnit& unit : batch.units) {
        db_.execute_sql(
            "INSERT INTO units (job, label, work, amount, notes, due) VALUES (?,?,?,?,?,?)",
            {job_id, unit.label, unit.payload, to_int64(unit.size), unit.step_data, due_time_ms});
      }
      update_job_column(job_id, "cursor", batch.cursor);
    });
  }

  std::optional<WorkUnit> claim_unit(JobId job_id) override {
    std::optional<WorkUnit> unit;
    db_.execute_sql(
        std::format("UPDATE units SET state = 1, lease = lease + 1 WHERE id = (SELECT id FROM"
                    " units WHERE job = ? AND state = 0 AND due <= ? ORDER BY due, id LIMIT 1)"
                    " RETURNING {}",
                    kUnitColumns),
        {job_id, get_unix_time_ms()}, [&](SqliteConnection::Row row) { unit = read_unit(row); });
    return unit;
  }

  bool update_unit(const WorkUnit& unit, UnitState state, const std::string& error_message,
                   milliseconds delay) override {
    return 0 != db_.query_integer(
                    "UPDATE units SET step = ?, notes = ?, failures = ?, state = ?,"
                    " error = coalesce(nullif(?, ''), error), due = ? WHERE id = ? AND lease = ? "
                    "AND state IN (1, 2)"
                    " RETURNING 1",
                    {unit.last_step, unit.step_data, unit.failure_count, to_int64(state),
                     error_message, get_unix_time_ms() + delay.count(), unit.id, unit.lease_epoch});
  }

 private:
  void initialize_schema(const std::string& path) {
    if (db_.query_integer("SELECT count(*) FROM sqlite_schema") == 0) {
      for (const char* statement : kSchemaStatements) db_.execute_sql(statement);
      db_.execute_sql(std::format("PRAGMA application_id = {}", kApplicationId));
      db_.execute_sql(std::format("PRAGMA user_version = {}", kJournalFormatVersion));
    }
    if (db_.query_integer("PRAGMA application_id") != kApplicationId) {
      throw PreconditionError("{} is not a journal: it is another program's SQLite database", path);
    }
    if (int64_t format_version = db_.query_integer("PRAGMA user_version");
        format_version != kJournalFormatVersion) {
      throw make_format_version_error(path, std::to_string(format_version));
    }
    db_.execute_sql(kCreatePostsTableSql);
  }

  void update_job_column(JobId job_id, std::string_view column, SqliteConnection::Value value) {
    db_.execute_sql(std::format("UPDATE jobs SET {} = ? WHERE id = ?", column), {value, job_id});
  }

  bool has_live_owner(JobId job_id) const {
    flock lock = make_job_lock(job_id);
    return owned_job_ids_.contains(job_id) ||
           (fcntl(lock_file_.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK);
  }

  std::vector<JobRecord> read_jobs(const std::string& condition, int64_t parameter) {
    std::vector<JobRecord> job_records;
    db_.execute_sql(
        "SELECT id, kind, subject, measure, directory, arguments, state, wish, workers, rate,"
        " hours, cursor, status, started, runs, shared FROM jobs WHERE " +
            condition + " ORDER BY id",
        {parameter}, [&](SqliteConnection::Row row) {
          JobRecord job_record{row.read_integer(),
                               row.read_text(),
                               row.read_text(),
                               row.read_text(),
                               {row.read_text()}};
          job_record.invocation.arguments = decode_arguments(row.read_text());
          job_record.state = static_cast<JobState>(row.read_integer());
          job_record.control_request = static_cast<ControlRequest>(row.read_integer());
          job_record.limits = {static_cast<int>(row.read_integer()),
                               static_cast<uint64_t>(row.read_integer()),
                               TimeWindow::parse(row.read_text())};
          job_record.cursor = row.read_text();
          job_record.status_message = row.read_text();
          job_record.start_time = row.read_text();
          job_record.run_count = row.read_integer();
          job_record.is_shared = row.read_integer() != 0;
          job_record.has_live_owner = has_live_owner(job_record.id);
          job_record.process_count = job_record.has_live_owner ? 1 : 0;
          job_records.push_back(std::move(job_record));
        });
    return job_records;
  }

  SqliteConnection db_;
  FileDescriptor lock_file_;
  std::set<JobId> owned_job_ids_;  // The mutex of `db_` guards this set.
};

}  // namespace

std::unique_ptr<Journal> open_sqlite_journal(const std::string& path) {
  return std::make_unique<SqliteJournal>(path);
}

}  // namespace shunt::job

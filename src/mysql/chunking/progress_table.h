#pragma once

#include <expected>

#include "mysql/chunking/checkpoint_store.h"

namespace shunt::mysql {

// Stores a job's checkpoint in the table _shunt_progress, in the database that the job writes to. A
// chunk's rows and its checkpoint update commit in one transaction, and every update is a
// compare-and-swap. A crash, a lost response or a concurrent process therefore cannot apply a chunk
// twice.
class ProgressTable final : public CheckpointStore {
 public:
  // Throws PreconditionError if the table exists but has an unsupported format or storage engine.
  ProgressTable(ConnectionPool& pool, const std::string& database, const std::string& job_id);

  const TableName& get_table_name() const { return table_name_; }
  bool is_created() const { return is_created_; }
  // Returns the server's error message if the account lacks a privilege required to store
  // checkpoints.
  std::expected<void, std::string> check_privileges();
  // Deletes all rows of this job from the progress table.
  void delete_checkpoint();

  std::optional<Checkpoint> read_checkpoint() override;
  void create_checkpoint(const Checkpoint& initial_checkpoint, const std::string& cursor) override;
  void add_segments(const Checkpoint& old_checkpoint, const Checkpoint& new_checkpoint) override;
  std::optional<Segment> read_segment(int64_t segment_id) override;
  void commit_chunk(Connection& connection, const Segment& old_segment,
                    const Segment& new_segment) override;
  void finish_job(Checkpoint::State state) override;

 private:
  std::string build_create_sql() const;
  std::string build_select_sql(const std::string& sql_suffix) const;
  std::string build_insert_sql(const std::string& value_tuples) const;
  std::string build_delete_sql(const std::string& sql_suffix) const;
  std::string build_value_tuple(const Segment& segment, bool is_header,
                                const std::string& settings = {}) const;
  void update_row(Connection& connection, bool is_header, const Segment& old_segment,
                  const Segment& new_segment,
                  Checkpoint::State state = Checkpoint::State::kRunning) const;

  ConnectionPool& pool_;
  TableName table_name_;
  std::string job_id_literal_;  // The job ID, quoted as an SQL literal.
  bool is_created_ = false;
};

}  // namespace shunt::mysql

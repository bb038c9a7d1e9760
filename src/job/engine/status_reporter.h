#pragma once

#include <map>
#include <mutex>
#include <nlohmann/json.hpp>

#include "base/unix_time.h"
#include "job/engine/job.h"
#include "job/journal/journal.h"

namespace shunt::job {

// A job's progress at one point in time. All sizes are in JobDescriptor::size_unit.
struct ProgressSnapshot {
  uint64_t done_size = 0;
  uint64_t in_flight_size = 0;  // The size processed so far by units that have not completed.
  uint64_t unplanned_size = 0;
  double rate = 0;
  std::string throttle_reason;  // The reason is empty unless the job is throttled or waiting.
  bool is_running = true;       // It is false after the run has shut down cleanly.
};

// Publishes a job's status to the journal for `shunt jobs` and the web UI. The data does not affect
// execution, and its size is bounded regardless of the job's duration. Thread-safe.
class StatusReporter {
 public:
  // Each topic contains JSON. Timestamps are milliseconds since the Unix epoch.
  // The progress topic is {time, in_flight, unplanned, rate, held_back, at_work}. The last two keys
  // may be missing.
  static constexpr const char* kProgressTopic = "headway";
  // The history topic is [[time, processed size]], and covers only the last run.
  static constexpr const char* kHistoryTopic = "history";
  // The shards topic is [{table, shard, before, now, planned}].
  static constexpr const char* kShardsTopic = "shards";
  // The log topic is [{time, text, pace}], where `pace` is true for LogCategory::kThrottle.
  static constexpr const char* kLogTopic = "notes";

  static constexpr size_t kMaxSamples = 240;
  static constexpr size_t kMaxLogEntries = 50;
  // The throttle reason can change every second, so its entries have a separate limit that prevents
  // them from evicting errors.
  static constexpr size_t kMaxThrottleLogEntries = 10;
  enum class LogCategory { kJob, kThrottle };

  // Loads the progress, shard sizes and log that previous runs of `job_id` published.
  StatusReporter(Journal& journal, JobId job_id);

  // Returns the `unplanned_size` of the last published snapshot, or 0 if there is none.
  uint64_t get_unplanned_size() const;
  void append_log(const std::string& message, LogCategory category = LogCategory::kJob);
  void update_shard_sizes(const std::vector<ShardSize>& shard_sizes);
  // Records `snapshot`, and writes each topic that changed since the previous call to the journal.
  void publish_status(const ProgressSnapshot& snapshot, int64_t time_ms = get_unix_time_ms());

  // Returns the parsed content of `topic`, or an empty array if it was never published.
  static nlohmann::json read_topic(Journal& journal, JobId job_id, const std::string& topic);

 private:
  void add_history_sample(int64_t time_ms, uint64_t processed_size);

  Journal& journal_;
  const JobId job_id_;
  mutable std::mutex mutex_;
  std::map<std::string, nlohmann::json> topics_;
  std::map<std::string, nlohmann::json> published_topics_;
  int64_t min_sample_interval_ms_ = 500;
};

}  // namespace shunt::job

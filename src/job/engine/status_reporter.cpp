#include "job/engine/status_reporter.h"

#include "base/json.h"

namespace shunt::job {

using nlohmann::json;

StatusReporter::StatusReporter(Journal& journal, JobId job_id)
    : journal_(journal), job_id_(job_id) {
  for (const char* topic : {kProgressTopic, kShardsTopic, kLogTopic})
    topics_[topic] = read_topic(journal, job_id, topic);
  published_topics_ = topics_;
}

uint64_t StatusReporter::get_unplanned_size() const {
  std::lock_guard lock(mutex_);
  const json& snapshot = topics_.at(kProgressTopic);
  return snapshot.empty() ? 0 : snapshot.at("unplanned").get<uint64_t>();
}

void StatusReporter::append_log(const std::string& message, LogCategory category) {
  constexpr size_t kMaxMessageBytes = 1000;
  std::lock_guard lock(mutex_);
  json& log_entries = topics_[kLogTopic];
  log_entries.push_back({{"time", get_unix_time_ms()},
                         {"text", message.substr(0, kMaxMessageBytes)},
                         {"pace", category == LogCategory::kThrottle}});
  auto is_throttle_entry = [](const json& entry) { return entry.value("pace", false); };
  if (std::cmp_greater(std::count_if(log_entries.begin(), log_entries.end(), is_throttle_entry),
                       kMaxThrottleLogEntries)) {
    log_entries.erase(std::find_if(log_entries.begin(), log_entries.end(), is_throttle_entry));
  }
  if (log_entries.size() > kMaxLogEntries) log_entries.erase(log_entries.begin());
}

void StatusReporter::update_shard_sizes(const std::vector<ShardSize>& shard_sizes) {
  std::lock_guard lock(mutex_);
  json& shards = topics_[kShardsTopic];
  auto make_shard_key = [](const json& table, const json& shard) {
    return to_display_json(json::array({table, shard}));
  };
  std::map<std::string, size_t> index_by_key;
  for (size_t i = 0; i < shards.size(); ++i) {
    index_by_key[make_shard_key(shards[i]["table"], shards[i]["shard"])] = i;
  }
  for (const ShardSize& shard_size : shard_sizes) {
    const auto [index_it, is_new] =
        index_by_key.emplace(make_shard_key(shard_size.table, shard_size.shard), shards.size());
    if (is_new) {
      shards.push_back({{"table", shard_size.table},
                        {"shard", shard_size.shard},
                        {"before", shard_size.current_size}});
    }
    shards[index_it->second].update(
        {{"now", shard_size.current_size}, {"planned", shard_size.planned_size}});
  }
}

void StatusReporter::publish_status(const ProgressSnapshot& snapshot, int64_t time_ms) {
  std::map<std::string, std::string> changed_topics;
  {
    std::lock_guard lock(mutex_);
    add_history_sample(time_ms, snapshot.done_size + snapshot.in_flight_size);
    topics_[kProgressTopic] = {{"time", time_ms},
                               {"in_flight", snapshot.in_flight_size},
                               {"unplanned", snapshot.unplanned_size},
                               {"rate", snapshot.rate},
                               {"held_back", snapshot.throttle_reason},
                               {"at_work", snapshot.is_running}};
    for (const auto& [topic, value] : topics_) {
      if (value != published_topics_[topic])
        changed_topics[topic] = to_display_json(published_topics_[topic] = value);
    }
  }
  for (const auto& [topic, content] : changed_topics)
    journal_.publish_topic(job_id_, topic, content);
}

// When the history exceeds kMaxSamples, every second sample is discarded, and
// `min_sample_interval_ms_` becomes the mean interval of the remaining samples.
void StatusReporter::add_history_sample(int64_t time_ms, uint64_t processed_size) {
  json& history = topics_[kHistoryTopic];
  if (!history.empty() && time_ms - history.back()[0].get<int64_t>() < min_sample_interval_ms_)
    return;
  history.push_back({time_ms, processed_size});
  if (history.size() <= kMaxSamples) return;
  json downsampled_history = json::array();
  for (size_t i = 0; i < history.size(); i += 2) downsampled_history.push_back(history[i]);
  history = downsampled_history;
  min_sample_interval_ms_ =
      (time_ms - history.front()[0].get<int64_t>()) / (std::ssize(history) - 1);
}

json StatusReporter::read_topic(Journal& journal, JobId job_id, const std::string& topic) {
  const std::string content = journal.read_topic(job_id, topic);
  return content.empty() ? json::array() : json::parse(content);
}

}  // namespace shunt::job

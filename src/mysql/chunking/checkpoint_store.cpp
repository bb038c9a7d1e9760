#include "mysql/chunking/checkpoint_store.h"

#include "base/json.h"

namespace shunt::mysql {
namespace {

class JournalCheckpointStore final : public CheckpointStore {
 public:
  std::optional<Checkpoint> read_checkpoint() override {
    std::lock_guard lock(mutex_);
    return checkpoint_;
  }

  void create_checkpoint(const Checkpoint& initial_checkpoint, const std::string& cursor) override {
    std::lock_guard lock(mutex_);
    if (checkpoint_) return;
    checkpoint_ = initial_checkpoint;
    if (cursor.empty() || cursor == CheckpointStore::get_cursor()) return;
    const auto cursor_json = nlohmann::json::parse(cursor);
    auto parse_bound = [&](const char* name) {
      return KeyBound::parse(cursor_json.at(name).get<std::string>());
    };
    checkpoint_->settings = cursor_json.at("settings");
    checkpoint_->unplanned_segment = {0,
                                      {parse_bound("from"), parse_bound("to")},
                                      cursor_json.at("rows_left"),
                                      cursor_json.at("changed"),
                                      cursor_json.at("chunks")};
  }

  void add_segments(const Checkpoint& old_checkpoint, const Checkpoint& new_checkpoint) override {
    std::lock_guard lock(mutex_);
    checkpoint_->unplanned_segment.id = new_checkpoint.unplanned_segment.id;
    checkpoint_->unplanned_segment.remaining_range =
        new_checkpoint.unplanned_segment.remaining_range;
    checkpoint_->unplanned_segment.remaining_row_count =
        new_checkpoint.unplanned_segment.remaining_row_count;
    for (const Segment& segment : new_checkpoint.segments) {
      if (segment.id > old_checkpoint.unplanned_segment.id)
        checkpoint_->segments.push_back(segment);
    }
    checkpoint_->merge_finished_segments();
  }

  std::optional<Segment> read_segment(int64_t segment_id) override {
    std::lock_guard lock(mutex_);
    auto it = std::ranges::find(checkpoint_->segments, segment_id, &Segment::id);
    return it == checkpoint_->segments.end() ? std::nullopt : std::optional(*it);
  }

  void commit_chunk(Connection& connection, const Segment& old_segment,
                    const Segment& new_segment) override {
    connection.execute("COMMIT");
    std::lock_guard lock(mutex_);
    *std::ranges::find(checkpoint_->segments, old_segment.id, &Segment::id) = new_segment;
  }

  void finish_job(Checkpoint::State /*state*/) override {}

  std::string get_cursor() override {
    std::lock_guard lock(mutex_);
    const Segment total_progress = checkpoint_->get_total_progress();
    return nlohmann::json{{"settings", checkpoint_->settings},
                          {"from", total_progress.remaining_range.lower_bound.to_json()},
                          {"to", total_progress.remaining_range.upper_bound.to_json()},
                          {"rows_left", total_progress.remaining_row_count},
                          {"changed", total_progress.changed_row_count},
                          {"chunks", total_progress.chunk_count}}
        .dump();
  }

 private:
  std::mutex mutex_;
  std::optional<Checkpoint> checkpoint_;
};

}  // namespace

void Segment::advance_to(const KeyBound& bound, uint64_t scanned_row_count) {
  remaining_range.lower_bound = bound;
  remaining_row_count =
      remaining_range.empty()
          ? 0
          : remaining_row_count - std::min(remaining_row_count, scanned_row_count);
}

void Checkpoint::merge_finished_segments() {
  std::erase_if(segments, [&](const Segment& segment) {
    if (!segment.remaining_range.empty()) return false;
    unplanned_segment.changed_row_count += segment.changed_row_count;
    unplanned_segment.chunk_count += segment.chunk_count;
    return true;
  });
}

Segment Checkpoint::get_total_progress() const {
  Segment total_progress = unplanned_segment;
  total_progress.remaining_range.lower_bound = get_low_watermark();
  for (const Segment& segment : segments) {
    total_progress.remaining_row_count += segment.remaining_row_count;
    total_progress.changed_row_count += segment.changed_row_count;
    total_progress.chunk_count += segment.chunk_count;
  }
  return total_progress;
}

std::unique_ptr<CheckpointStore> make_journal_checkpoint_store() {
  return std::make_unique<JournalCheckpointStore>();
}

}  // namespace shunt::mysql

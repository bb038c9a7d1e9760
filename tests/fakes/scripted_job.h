#pragma once

#include <functional>
#include <mutex>

#include "base/strings.h"
#include "job/engine/job.h"

namespace shunt::job {

// A fake Job with the steps "copy" and "check". It records its plan, step and commit calls, and a
// test sets its behavior through the public callbacks.
class ScriptedJob final : public Job {
 public:
  // Returns one unit of size 10 for each character of `labels`.
  static std::vector<WorkUnit> make_units(std::string_view labels) {
    std::vector<WorkUnit> units;
    for (char label : labels) units.push_back({{label}, "", 10});
    return units;
  }

  JobDescriptor get_descriptor() const override { return descriptor; }
  JobReport preview_plan() override { return {}; }
  void open(JobContext& /*control*/) override { on_open(); }
  void renew_locks() override { on_renew_locks(); }
  LoadStatus get_load_status() override { return on_get_load_status(); }
  std::vector<ShardSize> get_shard_sizes() override { return on_get_shard_sizes(); }
  void close(CloseReason reason, JobContext& /*control*/) override {
    close_reasons.push_back(reason);
  }

  UnitBatch plan_batch(const PlannerState& planner_state, JobContext& /*control*/) override {
    planner_states.push_back(planner_state);
    record_call("plan");
    return planner_state.cursor.size() < batches.size() ? get_batch(planner_state.cursor.size())
                                                        : UnitBatch();
  }

  std::vector<JobStep> get_steps() override {
    auto make_step = [this](const std::string& name) {
      return JobStep{name, [this, name](WorkUnit& unit, JobContext& context) {
                       record_call(name + " " + unit.label);
                       on_step(name + " " + unit.label, unit, context);
                     }};
    };
    return {make_step("copy"), make_step("check")};
  }

  std::vector<int64_t> commit_units(std::span<const WorkUnit> staged_units,
                                    JobContext& /*control*/) override {
    record_call("commit " + join_strings(staged_units, "", &WorkUnit::label));
    std::vector<int64_t> committed_ids;
    for (const WorkUnit& unit : staged_units) {
      if (on_commit(unit)) committed_ids.push_back(unit.id);
    }
    return committed_ids;
  }

  // Returns the recorded calls that start with `prefix`, in call order.
  std::vector<std::string> get_calls(std::string_view prefix = "") const {
    std::lock_guard lock(mutex_);
    auto matching_calls = calls_;
    std::erase_if(matching_calls,
                  [&](const std::string& call) { return !call.starts_with(prefix); });
    return matching_calls;
  }

  JobDescriptor descriptor{"test", "table", "rows"};
  // plan_batch() returns these in order. The cursor contains one '+' for each returned batch.
  std::vector<UnitBatch> batches;
  std::function<void()> on_open = [] {};
  std::function<void()> on_renew_locks = [] {};
  std::function<void(const std::string&, WorkUnit&, JobContext&)> on_step = [](auto&&...) {};
  std::function<bool(const WorkUnit&)> on_commit = [](const WorkUnit&) { return true; };
  std::function<LoadStatus()> on_get_load_status = [] { return LoadStatus(); };
  std::function<std::vector<ShardSize>()> on_get_shard_sizes = [] {
    return std::vector<ShardSize>();
  };

  std::vector<PlannerState> planner_states;
  std::vector<CloseReason> close_reasons;

 private:
  UnitBatch get_batch(size_t index) const {
    return {batches[index].units, std::string(index + 1, '+'), batches[index].next_plan};
  }
  void record_call(std::string call) {
    std::lock_guard lock(mutex_);
    calls_.push_back(std::move(call));
  }

  mutable std::mutex mutex_;
  std::vector<std::string> calls_;
};

}  // namespace shunt::job

#include "ui/job_metrics.h"

#include <array>

#include "job/engine/status_reporter.h"

namespace shunt::ui {
namespace {

struct JobGauge {
  const char* json_field;
  const char* metric_name;
  const char* help_text;
};

constexpr std::array<JobGauge, 9> kJobGauges = {
    {{"amount", "shunt_job_amount", "Total size of the job, in its size unit."},
     {"amount_done", "shunt_job_amount_done", "Total size of the completed work units."},
     {"amount_in_flight", "shunt_job_amount_in_flight", "Size processed by incomplete work units."},
     {"speed", "shunt_job_speed", "Size processed per second over the last 30 seconds."},
     {"seconds_left", "shunt_job_remaining_seconds", "Estimated seconds until completion."},
     {"units", "shunt_job_units", "Number of planned work units."},
     {"units_done", "shunt_job_units_done", "Number of completed work units."},
     {"workers", "shunt_job_workers", "Maximum number of concurrent work units per process."},
     {"rate", "shunt_job_rate_cap", "Rate limit in size units per second, or 0 if unlimited."}}};

void collect_shard_metrics(MetricsWriter& metrics, job::Journal& journal, job::JobId job_id) {
  for (const auto& shard :
       job::StatusReporter::read_topic(journal, job_id, job::StatusReporter::kShardsTopic)) {
    for (const char* phase : {"before", "now", "planned"}) {
      metrics.add_gauge("shunt_job_shard_amount", "Size of a shard's data, in the job's size unit.",
                        shard.at(phase).get<double>(),
                        {{"id", std::to_string(job_id)},
                         {"table", shard.at("table")},
                         {"shard", shard.at("shard")},
                         {"when", phase}});
    }
  }
}

}  // namespace

MetricsWriter collect_job_metrics(job::Journal& journal, const nlohmann::json& job_descriptions) {
  MetricsWriter metrics;
  for (const auto& description : job_descriptions) {
    // The ID label is `id`, because Prometheus reserves the label name `job`.
    const std::string job_id = description.at("job").dump();
    const std::string state = description.at("state");
    const std::string status = description.at("status");
    metrics.add_gauge("shunt_job_info", "Constant 1, with the job's identity and state as labels.",
                      1,
                      {{"id", job_id},
                       {"kind", description.at("kind")},
                       {"subject", description.at("subject")},
                       {"measure", description.at("measure")},
                       {"state", state}});
    metrics.add_gauge(
        "shunt_job_held_back", "1 if a running job is throttled, waiting or paused, else 0.",
        state == "paused" || (state == "running" && !status.empty()), {{"id", job_id}});
    for (const auto& [json_field, metric_name, help_text] : kJobGauges) {
      if (!description.at(json_field).is_null()) {
        metrics.add_gauge(metric_name, help_text, description[json_field].get<double>(),
                          {{"id", job_id}});
      }
    }
    if (state != "done" && state != "aborted")
      collect_shard_metrics(metrics, journal, description.at("job"));
  }
  return metrics;
}

}  // namespace shunt::ui

#pragma once

#include <nlohmann/json.hpp>

#include "base/metrics.h"
#include "job/journal/journal.h"

namespace shunt::ui {

// Returns the metrics of `job_descriptions`, which is an array of job::describe_job() results.
MetricsWriter collect_job_metrics(job::Journal& journal, const nlohmann::json& job_descriptions);

}  // namespace shunt::ui

#include "dml/preview.h"

#include <format>

#include "base/json.h"
#include "base/strings.h"
#include "base/terminal.h"

namespace shunt::dml {

job::JobReport describe_plan(const StatementInfo& statement_info, ChunkApplier& applier,
                             const mysql::KeyRange& first_chunk,
                             std::vector<std::vector<std::string>> summary_rows) {
  constexpr const char* kNoneVisible = "none that this account can see";
  std::vector<std::string> trigger_descriptions;
  for (const mysql::Trigger& trigger : statement_info.triggers) {
    trigger_descriptions.push_back(
        std::format("{} ({} {})", trigger.name, trigger.timing, trigger.event));
  }
  std::vector<std::string> cascade_descriptions;
  for (const auto& [foreign_key, deletes_rows] : statement_info.cascades) {
    cascade_descriptions.push_back(std::format("{} {} rows of {}", foreign_key.name,
                                               deletes_rows ? "deletes" : "changes",
                                               foreign_key.child_table.to_string()));
  }
  summary_rows.insert(summary_rows.begin(),
                      {"table", statement_info.chunked_table.name.to_string()});
  summary_rows.push_back({"triggers", trigger_descriptions.empty()
                                          ? kNoneVisible
                                          : join_strings(trigger_descriptions, ", ")});
  summary_rows.push_back({"cascades", cascade_descriptions.empty()
                                          ? kNoneVisible
                                          : join_strings(cascade_descriptions, ", ")});

  const mysql::QueryResult query_plan = applier.explain_chunk(first_chunk);
  std::vector<std::vector<std::string>> query_plan_rows = {query_plan.column_names};
  for (const mysql::Row& row : query_plan.rows) {
    query_plan_rows.emplace_back();
    for (const mysql::Value& value : row) query_plan_rows.back().push_back(value.value_or("-"));
  }

  nlohmann::json plan_json;
  for (const auto& summary_row : summary_rows) plan_json[summary_row[0]] = summary_row[1];
  const mysql::ChunkPlan& chunk_plan = applier.get_chunker().get_chunk_plan();
  plan_json.update({{"way", nlohmann::json::parse(chunk_plan.to_json())["way"]},
                    {"rows", chunk_plan.estimated_row_count},
                    {"triggers", trigger_descriptions},
                    {"cascades", cascade_descriptions},
                    {"first_chunk", applier.build_statements(first_chunk)},
                    {"query_plan", query_plan_rows}});
  return {std::format(
              "{}\nThe first chunk:\n{};\n\nIts query plan:\n{}", format_table(summary_rows, "ll"),
              join_strings(applier.build_statements(first_chunk), ";\n"),
              format_table(query_plan_rows, std::string(query_plan.column_names.size(), 'l'))),
          to_display_json(plan_json)};
}

}  // namespace shunt::dml

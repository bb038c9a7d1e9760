#include "clickhouse/job/preview.h"

#include <algorithm>
#include <format>

#include "base/json.h"
#include "base/terminal.h"
#include "base/units.h"
#include "clickhouse/copy/transport_selector.h"
#include "clickhouse/job/preflight.h"
#include "clickhouse/job/status.h"
#include "clickhouse/planner/balance.h"

namespace shunt::clickhouse {
namespace {

using nlohmann::json;

struct TransferTotals {
  uint64_t part_count = 0;
  uint64_t read_bytes = 0;
  uint64_t outgoing_bytes = 0;
};

// The totals of a plan.
struct PlanSummary {
  // The key is the source shard, the formatted target shards and the transfer method.
  std::map<std::tuple<ShardNumber, std::string, TransferMethod>, TransferTotals> totals_by_route;
  uint64_t outgoing_bytes = 0;
  uint64_t unsplit_row_copy_bytes = 0;
};

std::string format_targets(const PartMove& part_move) {
  if (part_move.routing == PartMove::Routing::kByKey) return "by key";
  std::vector<std::string> target_names;
  for (const MoveTarget& target : part_move.targets) {
    if (target.shard != part_move.source_shard)
      target_names.push_back(std::to_string(target.shard.value));
  }
  return join_strings(target_names, ",") +
         (part_move.routing == PartMove::Routing::kSplit ? " (split)" : "");
}

PlanSummary summarize_plan(const TransportSelector& transport_selector,
                           const std::vector<PartMoves>& units) {
  PlanSummary summary;
  for (const PartMoves& unit : units) {
    for (const PartMove& part_move : unit) {
      const TransferMethod transfer_method = transport_selector.select_method(part_move);
      if (transfer_method == TransferMethod::kLink) continue;
      const uint64_t read_bytes = get_total_bytes(part_move.parts);
      TransferTotals& totals = summary.totals_by_route[{
          part_move.source_shard, format_targets(part_move), transfer_method}];
      totals.part_count += part_move.parts.size();
      totals.read_bytes += read_bytes;
      totals.outgoing_bytes += part_move.outgoing_bytes;
      summary.outgoing_bytes += part_move.outgoing_bytes;
      if (transfer_method == TransferMethod::kRows &&
          part_move.routing == PartMove::Routing::kSingleTarget)
        summary.unsplit_row_copy_bytes += read_bytes;
    }
  }
  return summary;
}

std::vector<std::string> build_plan_notes(const Table& table, const GuardPlan& guard_plan,
                                          const TransportSelector& transport_selector,
                                          const PlanSummary& summary, const MoveOptions& options) {
  std::vector<std::string> notes;
  for (const auto& [node, statements] : build_missing_table_statements(table)) {
    notes.push_back(
        std::format("The table does not exist on {}, so shunt will run on that node:\n    {}",
                    node->get_name(), join_strings(statements, "\n    ")));
  }
  if (summary.totals_by_route.empty()) return notes;
  if (summary.unsplit_row_copy_bytes > 0 && !options.should_copy_rows) {
    std::string size_text = format_bytes(summary.unsplit_row_copy_bytes);
    notes.push_back(!transport_selector.get_shell_restriction()
                        ? std::format("With --shell, {} would be copied as files, and the servers "
                                      "would not have to read, sort and compress those rows again.",
                                      size_text)
                        : std::format("{} of unsplit parts are copied as rows, because {}.",
                                      size_text, *transport_selector.get_shell_restriction()));
  }
  if (!guard_plan.coverage_gaps.empty()) {
    notes.emplace_back(
        "Queries may briefly return incorrect results during each commit (--allow-inexact-reads).");
  } else if (guard_plan.managed_policy_nodes.empty()) {
    notes.push_back(
        std::format("Reads remain exact through your row filter {}.", table.guard_function));
  } else {
    notes.emplace_back("Reads remain exact through a temporary row policy that shunt creates.");
  }
  notes.push_back(std::format("Copies are staged in the database {}. {}", table.staging_database,
                              !table.requires_offline_swap()
                                  ? "Merges are blocked during each commit."
                                  : "During each commit, inserts and queries on the table fail."));
  return notes;
}

}  // namespace

job::JobReport describe_plan(const Table& table, const MoveStrategy& strategy,
                             const GuardPlan& guard_plan, const PartsByShard& parts_by_shard,
                             const std::vector<PartMoves>& units, const MoveOptions& options) {
  const TransportSelector transport_selector(table, options);
  const PlanSummary summary = summarize_plan(transport_selector, units);
  const auto planned_sizes =
      estimate_final_shard_bytes(parts_by_shard, units, table.cluster->get_weights());
  const auto target_sizes = compute_weighted_targets(parts_by_shard, table.cluster->get_weights());
  const double max_bytes = std::max(1.0, static_cast<double>(std::ranges::max(planned_sizes)));

  json shards_json = json::array();
  std::vector<std::vector<std::string>> size_table = {
      {"shard", "weight", "now", "planned", "skew"}};
  for (const Shard& shard : table.cluster->get_shards()) {
    const size_t i = shard.number.get_index();
    const uint64_t planned_bytes = planned_sizes[i];
    size_table.push_back(
        {std::to_string(shard.number.value), std::to_string(shard.weight),
         format_bytes(get_total_bytes(parts_by_shard[i])), format_bytes(planned_bytes),
         format_skew(static_cast<double>(planned_bytes), target_sizes[i]),
         format_progress_bar(static_cast<double>(planned_bytes) / max_bytes, 24, stdout)});
    shards_json.push_back({{"shard", shard.number.value},
                           {"bytes", get_total_bytes(parts_by_shard[i])},
                           {"planned_bytes", planned_bytes}});
  }

  json moves_json = json::array();
  std::vector<std::vector<std::string>> transfer_table = {
      {"from", "to", "parts", "read", "moved", "as"}};
  for (const auto& [route, totals] : summary.totals_by_route) {
    const auto& [source_shard, targets_text, transfer_method] = route;
    transfer_table.push_back({std::to_string(source_shard.value), targets_text,
                              format_count(totals.part_count), format_bytes(totals.read_bytes),
                              format_bytes(totals.outgoing_bytes),
                              std::string(get_method_name(transfer_method))});
    moves_json.push_back({{"from", source_shard.value},
                          {"to", targets_text},
                          {"parts", totals.part_count},
                          {"bytes", totals.read_bytes},
                          {"moved_bytes", totals.outgoing_bytes},
                          {"method", get_method_name(transfer_method)}});
  }

  auto notes = build_plan_notes(table, guard_plan, transport_selector, summary, options);
  notes.append_range(collect_warnings(table, strategy));
  std::string text = format_report_header(table) + "\n" + format_table(size_table, "rrrrrl") + "\n";
  text +=
      units.empty()
          ? "Nothing to move.\n"
          : std::format("{}\n{} to move, in {}.\n", format_table(transfer_table, "rlrrrl"),
                        format_bytes(summary.outgoing_bytes), format_plural(units.size(), "unit"));
  for (const std::string& note : notes) text += note + "\n";
  return {text, to_display_json({{"table", table.distributed_table.name.to_string()},
                                 {"shards", shards_json},
                                 {"moves", moves_json},
                                 {"moved_bytes", summary.outgoing_bytes},
                                 {"units", units.size()},
                                 {"exact_reads", guard_plan.coverage_gaps.empty()},
                                 {"notes", notes}})};
}

}  // namespace shunt::clickhouse

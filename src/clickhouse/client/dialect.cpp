#include "clickhouse/client/dialect.h"

namespace shunt::clickhouse {
namespace {

// These settings override the user's profile so that results are complete, uncached and unmodified.
const Settings kCommonSettings = {{"skip_unavailable_shards", "0"},
                                  {"use_query_cache", "0"},
                                  {"use_query_condition_cache", "0"},
                                  {"final", "0"},
                                  {"limit", "0"},
                                  {"offset", "0"},
                                  {"apply_deleted_mask", "1"},
                                  {"max_execution_time", "0"},
                                  {"max_rows_to_read", "0"},
                                  {"max_bytes_to_read", "0"},
                                  {"max_result_rows", "0"},
                                  {"max_result_bytes", "0"},
                                  {"max_rows_to_group_by", "0"},
                                  {"max_rows_in_set", "0"},
                                  {"max_bytes_in_set", "0"},
                                  {"force_primary_key", "0"},
                                  {"force_index_by_date", "0"},
                                  {"allow_experimental_parallel_reading_from_replicas", "0"},
                                  {"output_format_tsv_crlf_end_of_line", "0"},
                                  {"max_query_size", "16777216"}};

const Settings kWriteSettings = {{"alter_sync", "2"},
                                 {"replication_alter_partitions_sync", "2"},
                                 {"mutations_sync", "2"},
                                 {"max_partition_size_to_drop", "0"},
                                 {"max_table_size_to_drop", "0"},
                                 {"check_query_single_value_result", "0"},
                                 {"receive_timeout", "120"},
                                 {"insert_deduplicate", "0"},
                                 {"deduplicate_insert", "disable"},
                                 {"async_insert", "0"},
                                 {"flatten_nested", "0"},
                                 {"data_type_default_nullable", "0"},
                                 {"allow_suspicious_low_cardinality_types", "1"},
                                 {"allow_suspicious_fixed_string_types", "1"},
                                 {"allow_suspicious_variant_types", "1"},
                                 {"allow_suspicious_codecs", "1"},
                                 {"allow_suspicious_primary_key", "1"},
                                 {"allow_suspicious_ttl_expressions", "1"}};

// A single thread reads in order, so blocks arrive sorted and rows keep their order. The read block
// size equals the insert block size, which avoids concatenating blocks.
const Settings kCopySettings = {{"max_block_size", "1048576"},
                                {"preferred_block_size_bytes", "134217728"},
                                {"insert_distributed_sync", "1"},
                                {"distributed_foreground_insert", "1"},
                                {"parallel_distributed_insert_select", "0"},
                                {"async_insert", "0"},
                                {"insert_deduplicate", "0"},
                                {"deduplicate_insert", "disable"},
                                {"deduplicate_insert_select", "disable"},
                                {"insert_quorum", "0"},
                                {"optimize_on_insert", "0"},
                                {"insert_null_as_default", "0"},
                                {"insert_allow_materialized_columns", "1"},
                                {"max_partitions_per_insert_block", "0"},
                                {"max_threads", "1"},
                                {"max_insert_threads", "1"}};

const Settings kLockSettings = {{"max_block_size", "1"},
                                {"log_queries", "0"},
                                {"cancel_http_readonly_queries_on_client_close", "1"}};

const Settings kGroupByKeySettings = {{"optimize_aggregation_in_order", "1"},
                                      {"max_bytes_before_external_group_by", "1000000000"}};

const Settings kStagingTableSettings = {{"max_bytes_to_merge_at_max_space_in_pool", "0"},
                                        {"min_age_to_force_merge_seconds", "0"},
                                        {"assign_part_uuids", "1"},
                                        {"auto_statistics_types", "''"},
                                        {"replicated_deduplication_window", "0"},
                                        {"non_replicated_deduplication_window", "0"},
                                        {"parts_to_delay_insert", "1000000"},
                                        {"parts_to_throw_insert", "1000000"},
                                        {"max_parts_in_total", "1000000"}};

}  // namespace

Dialect::Dialect(std::string version, Settings default_settings,
                 std::set<std::string> table_settings)
    : version_(std::move(version)),
      version_number_(std::stoi(version_), std::stoi(version_.substr(version_.find('.') + 1))),
      default_settings_(std::move(default_settings)),
      table_settings_(std::move(table_settings)) {}

std::string Dialect::build_setting_name_list() {
  Settings all_settings;
  for (const auto* setting_group : {&kCommonSettings, &kWriteSettings, &kCopySettings,
                                    &kLockSettings, &kGroupByKeySettings, &kStagingTableSettings}) {
    all_settings.insert(setting_group->begin(), setting_group->end());
  }
  return quote_literal_list(all_settings, &Settings::value_type::first);
}

Settings Dialect::get_query_settings(QueryKind query_kind) const {
  Settings query_settings =
      std::map<QueryKind, Settings>{{QueryKind::kWrite, kWriteSettings},
                                    {QueryKind::kCopy, kCopySettings},
                                    {QueryKind::kLock, kLockSettings},
                                    {QueryKind::kGroupByKey, kGroupByKeySettings}}[query_kind];
  query_settings.insert(kCommonSettings.begin(), kCommonSettings.end());
  std::erase_if(query_settings, [&](const auto& setting) {
    auto default_it = default_settings_.find(setting.first);
    return default_it == default_settings_.end() || default_it->second == setting.second;
  });
  return query_settings;
}

Settings Dialect::get_staging_table_settings() const {
  Settings staging_settings = kStagingTableSettings;
  std::erase_if(staging_settings,
                [&](const auto& setting) { return !table_settings_.contains(setting.first); });
  return staging_settings;
}

}  // namespace shunt::clickhouse

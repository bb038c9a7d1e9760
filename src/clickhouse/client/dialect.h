#pragma once

#include <set>
#include <string>

#include "clickhouse/client/table_ddl.h"

namespace shunt::clickhouse {

// Classifies a statement. The kind determines the settings that are sent with the statement.
enum class QueryKind { kRead, kWrite, kCopy, kLock, kGroupByKey };

// Encapsulates all differences between ClickHouse versions.
class Dialect {
 public:
  Dialect() = default;
  // `default_settings` holds the server's values of the query settings in
  // build_setting_name_list(). `table_settings` holds the MergeTree settings in that list that the
  // server supports.
  Dialect(std::string version, Settings default_settings, std::set<std::string> table_settings);

  // Returns the names of all settings that Dialect may set, as an SQL list of string literals.
  static std::string build_setting_name_list();

  const std::string& get_version() const { return version_; }

  // Returns whether the server has initialQueryStartTime(), which ReadGuard requires.
  bool supports_read_guard() const { return is_version_at_least(25, 4); }
  // Returns whether the server supports DROP PART, part UUIDs and hashes, CHECK TABLE, multiple
  // disks, and altering table settings.
  bool supports_part_commands() const { return is_version_at_least(21, 10); }
  // Returns whether DROP PART survives a restart. If not, an unreplicated table reloads a dropped
  // part that is still on disk when the server restarts.
  bool has_durable_drop_part() const { return is_version_at_least(23, 1); }
  bool supports_patch_parts() const { return is_version_at_least(25, 7); }
  bool supports_lightweight_deletes() const { return is_version_at_least(23, 7); }
  bool supports_port_functions() const { return is_version_at_least(21, 10); }
  bool supports_flush_distributed() const { return is_version_at_least(20, 5); }
  // Returns whether a mutation can be configured to copy files instead of hard-linking them.
  bool supports_copy_instead_of_hard_link() const { return is_version_at_least(23, 6); }
  bool supports_lightweight_sync() const { return is_version_at_least(23, 4); }
  bool supports_sync_file_cache() const { return is_version_at_least(23, 3); }
  bool reports_disk_encryption() const { return is_version_at_least(22, 9); }
  // Returns whether a Distributed insert requires the local table only on shards that receive rows.
  bool skips_empty_shards() const { return is_version_at_least(21, 10); }
  bool forwards_materialized_columns() const { return is_version_at_least(21, 10); }
  bool supports_uncompressed_transfer() const { return is_version_at_least(21, 10); }
  bool cancels_query_on_disconnect() const { return is_version_at_least(19, 4); }

  // Returns the suffix that makes DROP free the disk space before it returns.
  std::string_view get_drop_suffix() const { return is_version_at_least(20, 10) ? " SYNC" : ""; }
  // Returns the suffix that makes SYSTEM SYNC REPLICA return without waiting for merges.
  std::string_view get_sync_suffix() const {
    return supports_lightweight_sync() ? " LIGHTWEIGHT" : "";
  }
  // Returns the URL parameters that close an HTTP session.
  std::string_view get_close_session_parameters() const {
    return is_version_at_least(23, 1) ? "close_session=1&session_timeout=0" : "session_timeout=0";
  }

  // Returns the settings for `query_kind`, except those that the server does not support or already
  // has as defaults.
  Settings get_query_settings(QueryKind query_kind) const;
  // Returns the settings for staging tables, which disable merges, deduplication and part count
  // limits.
  Settings get_staging_table_settings() const;

 private:
  bool is_version_at_least(int major, int minor) const {
    return version_number_ >= std::pair(major, minor);
  }

  std::string version_;
  std::pair<int, int> version_number_;
  Settings default_settings_;
  std::set<std::string> table_settings_;
};

}  // namespace shunt::clickhouse

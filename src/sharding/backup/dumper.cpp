#include "sharding/backup/dumper.h"

#include <format>
#include <ranges>
#include <semaphore>

#include "base/json.h"
#include "base/parallel.h"
#include "base/strings.h"
#include "base/units.h"
#include "job/engine/rate_limiter.h"
#include "sharding/backup/dump_file.h"
#include "sharding/backup/dump_inventory.h"
#include "sharding/backup/dump_snapshot.h"

namespace shunt::sharding::backup {
namespace {

// Blocks are kept small because each is restored in one transaction.
constexpr size_t kTargetBlockBytes = 2 << 20;
constexpr uint32_t kMaxBlockRows = 20'000;
constexpr int kMaxConcurrentShards = 8;

// The query has an extra last column, which is 1 if the row has a JSON value that would be restored
// inexactly.
std::string build_dump_query(const DumpedTable& table) {
  // USE INDEX () makes the server return rows in primary key order, which is the fastest to load.
  return std::format(
      "SELECT {}, {} FROM {} USE INDEX ()", mysql::build_copy_select_list(table.columns),
      mysql::build_lossy_json_condition(table.columns), mysql::quote_identifier(table.name));
}

class Dumper {
 public:
  Dumper(BackupContext& context, const DumpOptions& options)
      : context_(context),
        options_(options),
        dump_writer_(options.path),
        inventory_(DumpInventory::collect_from_shards(context, options.filter)),
        progress_printer_(options.progress_style, "rows") {
    rate_limiter_.set_rate(options.max_rows_per_second, Clock::now());
  }

  job::JobReport run(const std::stop_token& stop_token) {
    const std::stop_callback stop_forwarder(stop_token, [&] { stop_source_.request_stop(); });
    DumpManifest& manifest = inventory_.manifest;
    std::map<ShardId, std::set<std::string>> tables_by_shard;
    for (const auto& [shard, objects] : manifest.object_indexes_by_shard)
      tables_by_shard[shard] = {};
    for (const DumpedTable& table : manifest.tables) {
      for (const auto& [shard, shard_checksum] : table.shard_checksums)
        tables_by_shard[shard].insert(table.name);
    }
    context_.require_no_pending_change(
        *context_.get_pool(context_.get_map().get_metadata_shard()).acquire_connection());
    DumpSnapshot snapshot = DumpSnapshot::open_on_shards(context_, tables_by_shard, stop_token);
    manifest.snapshot_time = snapshot.utc_timestamp;
    for (auto& [shard, snapshot_session] : snapshot.sessions)
      context_.require_no_pending_change(snapshot_session);

    std::counting_semaphore<kMaxConcurrentShards> shard_semaphore(kMaxConcurrentShards);
    for_each_in_parallel(tables_by_shard, [&](const auto& entry) {
      shard_semaphore.acquire();
      dump_shard(entry.first, std::move(snapshot.sessions.at(entry.first)));
      shard_semaphore.release();
    });
    if (first_error_) std::rethrow_exception(first_error_);
    return build_report(dump_writer_.commit(manifest), snapshot);
  }

 private:
  // Stores the first exception in `first_error_` and cancels the dumps of the other shards.
  void dump_shard(ShardId shard, mysql::Connection snapshot_session) {
    try {
      snapshot_session.execute("SAVEPOINT moment");
      for (uint32_t table_index = 0; table_index < inventory_.manifest.tables.size();
           ++table_index) {
        if (!inventory_.manifest.tables[table_index].shard_checksums.contains(shard)) continue;
        dump_table(snapshot_session, {table_index, shard});
        // Releases the table's metadata lock.
        snapshot_session.execute("ROLLBACK TO SAVEPOINT moment");
      }
    } catch (const std::exception&) {
      const std::lock_guard lock(mutex_);
      if (!first_error_) first_error_ = std::current_exception();
      stop_source_.request_stop();
    }
  }

  void dump_table(mysql::Connection& snapshot_session, DumpBlock block) {
    DumpedTable& table = inventory_.manifest.tables[block.table_index];
    ShardChecksum& shard_checksum = table.shard_checksums.at(block.shard);
    const mysql::RowHasher row_hasher(table.columns);
    RowBuffer rows;
    auto flush_block = [&] {
      if (block.row_count == 0) return;
      dump_writer_.write_block(block, rows.get_bytes());
      rows.clear();
      record_progress_and_throttle(std::exchange(block.row_count, 0));
    };
    auto append_row = [&](mysql::Connection::Fields fields) {
      if (fields.back() == "1" && !options_.allows_lossy_json) {
        throw PreconditionError(
            "table {} has a JSON value with a date, time, binary string or long decimal, which "
            "would "
            "be restored as a string or a double. Pass --loose-json to accept that",
            table.name);
      }
      shard_checksum.checksum += row_hasher.hash_row(fields);
      rows.append_row(fields.first(table.columns.size()));
      if (++block.row_count == kMaxBlockRows || rows.get_bytes().size() >= kTargetBlockBytes)
        flush_block();
    };
    snapshot_session.stream_rows(build_dump_query(table), append_row,
                                 {std::chrono::hours(1), stop_source_.get_token()});
    flush_block();
    if (mysql::read_normalized_ddl(snapshot_session, {"", table.name}) != table.definition) {
      throw NonRetryableError(
          "table {} was altered on shard {} during the dump; run the dump again", table.name,
          block.shard);
    }
    shard_checksum.next_auto_increment =
        mysql::parse_auto_increment(
            mysql::read_create_table_sql(snapshot_session, {"", table.name}))
            .value_or(0);
  }

  void record_progress_and_throttle(uint64_t row_count) {
    std::unique_lock lock(mutex_);
    dumped_row_count_ += row_count;
    progress_printer_.update_progress(
        {1, 0, std::max(inventory_.estimated_row_count, dumped_row_count_), dumped_row_count_}, 0,
        "");
    const double reservation = rate_limiter_.reserve_tokens(row_count, Clock::now());
    while (!rate_limiter_.has_tokens(reservation, Clock::now()) && !stop_source_.stop_requested()) {
      lock.unlock();
      sleep_for(milliseconds(20));
      lock.lock();
    }
  }

  job::JobReport build_report(uint64_t file_size, const DumpSnapshot& snapshot) const {
    const DumpManifest& manifest = inventory_.manifest;
    std::set<std::string> tables;
    for (const DumpedTable& table : manifest.tables) tables.insert(table.name);
    std::set<std::string> objects;
    for (const SchemaObject& object : manifest.objects) objects.insert(object.get_label());
    const auto shards =
        manifest.object_indexes_by_shard | std::views::keys | std::ranges::to<std::vector>();
    std::string report_text = std::format(
        "{} ({}) has {} of {} and {}, from {} at {} UTC, in mode {}.\n", options_.path,
        format_bytes(file_size), format_plural(manifest.get_row_count(), "row"),
        format_plural(tables.size(), "table"), format_plural(objects.size(), "other object"),
        format_shard_list(shards), manifest.snapshot_time, to_string(manifest.mode));
    for (const std::string& warning : inventory_.warnings)
      report_text += "Note: " + warning + ".\n";
    return {report_text,
            to_display_json(
                {{"file", options_.path},
                 {"bytes", file_size},
                 {"rows", manifest.get_row_count()},
                 {"tables", tables},
                 {"objects", objects},
                 {"shards", shards},
                 {"mode", to_string(manifest.mode)},
                 {"taken", manifest.snapshot_time},
                 {"locked_seconds", std::chrono::duration<double>(snapshot.lock_duration).count()},
                 {"notes", inventory_.warnings}})};
  }

  BackupContext& context_;
  const DumpOptions& options_;
  DumpWriter dump_writer_;
  DumpInventory inventory_;
  job::ProgressPrinter progress_printer_;
  std::stop_source stop_source_;
  std::mutex mutex_;
  job::RateLimiter rate_limiter_;
  uint64_t dumped_row_count_ = 0;
  std::exception_ptr first_error_;
};

}  // namespace

job::JobReport write_dump(const ShardMap& file_map, const Accounts& accounts, DumpOptions options,
                          const std::stop_token& stop_token) {
  DumpFilter& filter = options.filter;
  filter.mode = filter.mode.value_or(DumpMode::kAll);
  if (filter.shard && !is_single_shard_mode(*filter.mode)) {
    throw PreconditionError(
        "--this-shard requires --mode full_node or local_only, but the mode is {}",
        to_string(*filter.mode));
  }
  BackupContext context =
      mysql::run_precondition_checks([&] { return BackupContext(file_map, accounts); });
  filter.shard =
      filter.shard.value_or(file_map.this_shard.value_or(context.get_map().get_metadata_shard()));
  if (!context.get_map().shards.contains(*filter.shard)) {
    throw PreconditionError(
        "the shard map has no shard {}; select an existing shard with --this-shard", *filter.shard);
  }
  return mysql::run_precondition_checks([&] { return Dumper(context, options); }).run(stop_token);
}

}  // namespace shunt::sharding::backup

#include "reindex/job/watermark.h"

#include <cmath>

#include "base/error.h"
#include "base/sha256.h"
#include "base/strings.h"
#include "base/unix_time.h"
#include "reindex/job/partitioning.h"

namespace shunt::reindex {
namespace {

std::vector<std::string> build_backing_index_paths(const std::vector<Source>& sources) {
  std::vector<std::string> names;
  for (const Source& source : sources) {
    for (const BackingIndex& backing_index : source.backing_indices)
      names.push_back(backing_index.name);
  }
  return build_batched_paths(names);
}

// Returns the write position of one shard. `min_checkpoint` advances when a write is readable on
// all `shard_copies`, and `max_seq_no` as soon as the write starts. Versions without sequence
// numbers use the indexing counters, which also change when a node restarts.
json get_shard_fingerprint(const json& shard_copies) {
  json max_seq_no;
  json min_checkpoint;
  for (const json& shard_copy : shard_copies) {
    const bool is_primary = get_or_null(shard_copy, "/routing/primary") == true;
    if (!shard_copy.contains("seq_no")) {
      if (is_primary)
        return {get_or_null(shard_copy, "/indexing/index_total"),
                get_or_null(shard_copy, "/indexing/delete_total")};
    } else if (is_primary || get_or_null(shard_copy, "/routing/state") == "STARTED") {
      const json& local_checkpoint = get_or_null(shard_copy, "/seq_no/local_checkpoint");
      max_seq_no = std::max(max_seq_no, get_or_null(shard_copy, "/seq_no/max_seq_no"));
      if (min_checkpoint.is_null() || local_checkpoint < min_checkpoint)
        min_checkpoint = local_checkpoint;
    }
  }
  return {max_seq_no, min_checkpoint};
}

}  // namespace

IndexStats read_index_stats(const Cluster& cluster, const std::vector<Source>& sources) {
  json stats_by_index = json::object();
  for (const std::string& path : build_backing_index_paths(sources)) {
    json response = cluster.request_json(
        "GET", path + "/_stats/docs%2Cstore%2Cindexing?level=shards", nullptr, {403, 410});
    if (response.is_null()) return {};
    if (get_or_null(response, "/_shards/failed") > 0) {
      cluster.require_all_shards(response, "the index statistics request");
    }
    stats_by_index.update(response.at("indices"));
  }
  IndexStats stats;
  json fingerprint_input;
  for (const Source& source : sources) {
    uint64_t document_count = 0;
    uint64_t& store_bytes = stats.store_bytes[source.name];
    for (const BackingIndex& backing_index : source.backing_indices) {
      json& index_stats = stats_by_index[backing_index.name];
      if (index_stats["shards"].size() < static_cast<size_t>(backing_index.shard_count)) {
        throw RetryableError("{} reports only {} of {} shards of index {} as started",
                             cluster.get_name(), index_stats["shards"].size(),
                             backing_index.shard_count, backing_index.name);
      }
      json& entry = fingerprint_input[backing_index.name] = json::array({index_stats["uuid"]});
      for (const json& shard_copies : index_stats["shards"])
        entry.push_back(get_shard_fingerprint(shard_copies));
      document_count += index_stats.value("/primaries/docs/count"_json_pointer, 0UL);
      store_bytes += index_stats.value("/primaries/store/size_in_bytes"_json_pointer, 0UL);
    }
    stats.bytes_per_document[source.name] = store_bytes / std::max(document_count, 1UL);
  }
  stats.fingerprint = compute_sha256_hex(fingerprint_input.dump()).substr(0, 24);
  return stats;
}

void refresh_sources(const Cluster& cluster, const std::vector<Source>& sources) {
  for (const std::string& path : build_backing_index_paths(sources)) {
    const json response = cluster.request_json("POST", path + "/_refresh", nullptr, {403});
    if (get_or_null(response, "/_shards/failed") > 0)
      cluster.require_all_shards(response, "the refresh request");
  }
}

std::map<std::string, json> read_watermarks(const ReindexContext& context,
                                            const std::vector<Source>& sources) {
  const std::string& field = context.options.timestamp_field;
  std::map<std::string, json> watermarks;
  if (field.empty()) return watermarks;
  std::mutex mutex;
  run_in_parallel(sources.size(), kRequestParallelism, [&](size_t i) {
    const Source& source = sources[i];
    if (!source.field_types.contains(field) &&
        count_documents(context.source_cluster, build_full_query(source)) == 0)
      return;
    check_range_field(source, field);
    const json response = run_aggregations(context.source_cluster, build_full_query(source),
                                           {{"newest", {{"max", {{"field", field}}}}}});
    const json& max_timestamp = get_or_null(response, "/aggregations/newest/value");
    if (!max_timestamp.is_number() || max_timestamp > 9e18 || max_timestamp < -9e18) return;
    // The max aggregation returns a double, which may have been rounded up.
    auto watermark =
        static_cast<int64_t>(std::floor(std::nextafter(max_timestamp.get<double>(), -1e19)));
    // The watermark is capped at the current time so that a future timestamp cannot hide earlier
    // writes. `catch_up_overlap` covers writes that are indexed later than their timestamp.
    if (source.field_types.at(field).starts_with("date")) {
      watermark =
          std::min(watermark, get_unix_time_ms()) - context.options.catch_up_overlap.count();
    }
    std::lock_guard lock(mutex);
    watermarks[source.name] = watermark;
  });
  return watermarks;
}

DocumentQuery build_catch_up_query(const ReindexContext& context, const Source& source,
                                   const json& watermark) {
  DocumentQuery document_query = build_full_query(source);
  document_query.query = build_range_query(source, context.source_cluster.get_version(),
                                           context.options.timestamp_field, {{"gte", watermark}});
  return document_query;
}

}  // namespace shunt::reindex

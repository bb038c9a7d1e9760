#include "reindex/job/partitioning.h"

#include <cmath>
#include <format>

#include "reindex/metadata/index_patterns.h"

namespace shunt::reindex {
namespace {

void add_slices(std::vector<Partition>& partitions, Partition parent, const Version& version,
                uint64_t partition_size) {
  constexpr uint64_t kMaxSliceCount = 1024;
  const uint64_t slice_count =
      std::min((parent.document_query.estimated_count + partition_size - 1) / partition_size,
               kMaxSliceCount);
  if (slice_count < 2 || !version.is_at_least(5)) return partitions.push_back(std::move(parent));
  for (uint64_t i = 0; i < slice_count; ++i) {
    Partition& partition = partitions.emplace_back(parent);
    partition.label += std::format(" slice {}/{}", i + 1, slice_count);
    partition.document_query.slice = {{"id", i}, {"max", slice_count}};
    partition.document_query.estimated_count =
        (parent.document_query.estimated_count + i) / slice_count;
  }
}

// Splits a partition into ranges of one field that have similar document counts.
class RangeSplitter {
 public:
  RangeSplitter(const Cluster& cluster, const Source& source, std::string field,
                uint64_t partition_size)
      : cluster_(cluster),
        source_(source),
        field_(std::move(field)),
        partition_size_(partition_size) {}

  void add_partitions(std::vector<Partition>& partitions, const Partition& parent) {
    buckets_.clear();
    const uint64_t total_count = collect_buckets(parent.document_query, 0);
    std::vector<Bucket> ranges = {{0, 0}};
    uint64_t assigned_count = 0;
    const uint64_t target_range_size =
        total_count / std::max<uint64_t>((total_count + partition_size_ - 1) / partition_size_, 1);
    for (const Bucket& bucket : buckets_) {
      const uint64_t range_size = ranges.back().document_count;
      if (range_size > 0 && range_size + bucket.document_count / 2 > target_range_size &&
          total_count > assigned_count + target_range_size / 4) {
        ranges.push_back({bucket.lower_bound, 0});
      }
      ranges.back().document_count += bucket.document_count;
      assigned_count += bucket.document_count;
    }
    ranges.back().document_count += total_count - std::min(assigned_count, total_count);

    for (size_t i = 0; i < ranges.size(); ++i) {
      Partition partition{parent.label, build_partition_query(parent.document_query, ranges, i)};
      if (ranges.size() > 1)
        partition.label += std::format(" {} {}/{}", field_, i + 1, ranges.size());
      partition.document_query.estimated_count = ranges[i].document_count;
      add_slices(partitions, std::move(partition), cluster_.get_version(), 2 * partition_size_);
    }
  }

 private:
  struct Bucket {
    int64_t lower_bound;
    uint64_t document_count;
  };

  json build_field_range(json bounds) const {
    return build_range_query(source_, cluster_.get_version(), field_, std::move(bounds));
  }

  // Returns the query for `ranges[range_index]`. A document with several values belongs to the
  // range of its lowest value, and a document without a value belongs to the last range.
  DocumentQuery build_partition_query(const DocumentQuery& parent_query,
                                      const std::vector<Bucket>& ranges, size_t range_index) const {
    const bool is_last = range_index + 1 == ranges.size();
    json bounds;
    json must_not_clauses = json::array();
    if (range_index > 0 && !is_last) bounds["gte"] = ranges[range_index].lower_bound;
    if (!is_last) bounds["lt"] = ranges[range_index + 1].lower_bound;
    if (range_index > 0 && (is_last || field_ != "_seq_no"))
      must_not_clauses.push_back(build_field_range({{"lt", ranges[range_index].lower_bound}}));
    return add_query_clauses(parent_query,
                             is_last ? json::array() : json::array({build_field_range(bounds)}),
                             must_not_clauses);
  }

  // Appends histogram buckets to `buckets_` in ascending order, and recursively subdivides those
  // larger than `partition_size_`. Returns the number of documents that match `document_query`.
  uint64_t collect_buckets(const DocumentQuery& document_query, int depth) {
    constexpr double kMaxAbsoluteValue = 9e18;
    const json min_max_response = run_aggregations(
        cluster_, document_query,
        {{"low", {{"min", {{"field", field_}}}}}, {"high", {{"max", {{"field", field_}}}}}});
    const uint64_t total_count = get_total_hits(min_max_response);
    const json& min_value = get_or_null(min_max_response, "/aggregations/low/value");
    const json& max_value = get_or_null(min_max_response, "/aggregations/high/value");
    if (total_count <= partition_size_ || !min_value.is_number() ||
        min_value < -kMaxAbsoluteValue || max_value > kMaxAbsoluteValue)
      return total_count;
    const double bucket_count = std::min(
        32.0 * static_cast<double>(total_count) / static_cast<double>(partition_size_), 4e3);
    const auto bucket_width =
        static_cast<int64_t>((max_value.get<double>() - min_value.get<double>()) / bucket_count) +
        1;
    const json histogram = {{"field", field_}, {"interval", bucket_width}, {"min_doc_count", 1}};
    const json response =
        run_aggregations(cluster_, document_query, {{"all", {{"histogram", histogram}}}});
    for (const json& entry : get_or_null(response, "/aggregations/all/buckets")) {
      const Bucket bucket{std::llround(entry.at("key").get<double>()), entry.at("doc_count")};
      const size_t old_bucket_count = buckets_.size();
      if (bucket.document_count > partition_size_ && bucket_width > 1 && depth < 4) {
        json bucket_query = build_field_range(
            {{"gte", bucket.lower_bound}, {"lt", bucket.lower_bound + bucket_width}});
        collect_buckets(
            add_query_clauses(document_query, json::array({bucket_query}),
                              json::array({build_field_range({{"lt", bucket.lower_bound}})})),
            depth + 1);
      }
      // The lower bounds must increase strictly, despite rounding and multi-valued fields.
      bool is_increasing = buckets_.empty() || buckets_.back().lower_bound < bucket.lower_bound;
      if (buckets_.size() == old_bucket_count && is_increasing) buckets_.push_back(bucket);
    }
    return total_count;
  }

  const Cluster& cluster_;
  const Source& source_;
  const std::string field_;
  const uint64_t partition_size_;
  std::vector<Bucket> buckets_;
};

}  // namespace

std::vector<Partition> partition_query(const Cluster& cluster, const Source& source,
                                       DocumentQuery document_query, const std::string& field,
                                       uint64_t partition_size) {
  const Version& version = cluster.get_version();
  std::vector<Partition> partitions;
  for (const BackingIndex& backing_index : source.backing_indices) {
    document_query.index = backing_index.name;
    document_query.estimated_count = count_documents(cluster, document_query);
    const Partition parent{backing_index.name, document_query};
    if (document_query.estimated_count == 0) continue;
    if (!field.empty()) check_range_field(source, field);
    if (document_query.estimated_count <= partition_size) {
      partitions.push_back(parent);
    } else if (!field.empty()) {
      RangeSplitter(cluster, source, field, partition_size).add_partitions(partitions, parent);
    } else if (version.is_at_least(5) &&
               (!version.is_at_least(6) || !backing_index.has_sequence_numbers)) {
      add_slices(partitions, parent, version, partition_size);
    } else {
      std::vector<std::vector<Partition>> partitions_by_shard(backing_index.shard_count);
      run_in_parallel(backing_index.shard_count, kRequestParallelism, [&](size_t shard) {
        Partition partition{std::format("{} shard {}", backing_index.name, shard), document_query};
        partition.document_query.shard = static_cast<int>(shard);
        if (version.is_at_least(6))
          return RangeSplitter(cluster, source, "_seq_no", partition_size)
              .add_partitions(partitions_by_shard[shard], partition);
        partition.document_query.estimated_count =
            count_documents(cluster, partition.document_query);
        partitions_by_shard[shard].push_back(partition);
      });
      // Round-robin order distributes concurrent units across the shards.
      for (size_t round_index = 0, old_partition_count = SIZE_MAX;
           partitions.size() != old_partition_count; ++round_index) {
        old_partition_count = partitions.size();
        for (auto& shard_partitions : partitions_by_shard) {
          if (round_index < shard_partitions.size())
            partitions.push_back(std::move(shard_partitions[round_index]));
        }
      }
    }
  }
  return partitions;
}

json build_range_query(const Source& source, const Version& version, const std::string& field,
                       json bounds) {
  const bool is_date =
      source.field_types.contains(field) && source.field_types.at(field).starts_with("date");
  if (is_date && version.is_at_least(2)) {
    bounds["format"] = bounds.front().is_number() ? "epoch_millis"
                       : version.is_at_least(5)   ? "strict_date_optional_time"
                                                  : "date_optional_time";
  }
  return {{"range", {{field, std::move(bounds)}}}};
}

void check_range_field(const Source& source, const std::string& field) {
  if (!source.field_types.contains(field)) {
    throw PreconditionError("index {} has no field {}; check --split-by and --catch-up",
                            source.name, field);
  }
  const std::string& type = source.field_types.at(field);
  if (matches_patterns("date,date_nanos,*long,integer,short,byte,double,*float", type)) return;
  throw PreconditionError(
      "field {} of index {} has type {}, but --split-by and --catch-up require a date or numeric "
      "field",
      field, source.name, type);
}

}  // namespace shunt::reindex

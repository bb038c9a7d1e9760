#include "sharding/reshard/chunk_iterator.h"

#include <format>

#include "base/json.h"
#include "base/units.h"

namespace shunt::sharding {
namespace {

constexpr std::array<std::string_view, 3> kOperationNames = {"copy", "verify", "clean up"};
// The chunk size for each Operation. Verification uses large chunks because it writes nothing. A
// purge uses small ones because deletes are slow on replicas and cause background work.
constexpr std::array<uint64_t, 3> kTargetChunkBytes = {8 * kMiB, 32 * kMiB, 2 * kMiB};

}  // namespace

std::string ReshardChunk::to_json() const {
  return nlohmann::json{operation, move_index, range.lower_bound.to_json(),
                        range.upper_bound.to_json()}
      .dump();
}

ReshardChunk ReshardChunk::parse(const std::string& text) {
  const auto fields = nlohmann::json::parse(text);
  auto parse_bound = [&](size_t field_index) {
    return mysql::KeyBound::parse(fields.at(field_index).get<std::string>());
  };
  return {fields.at(0), fields.at(1), {parse_bound(2), parse_bound(3)}};
}

ChunkIterator::ChunkIterator(ReshardCoordinator& coordinator, ShardConnections& connections,
                             const MapDiff& map_diff, ReshardChunk::Operation operation,
                             bool has_cut_over, std::vector<uint64_t> row_counts,
                             uint64_t max_chunk_rows)
    : coordinator_(coordinator),
      connections_(connections),
      map_diff_(map_diff),
      operation_(operation),
      has_cut_over_(has_cut_over),
      row_counts_(std::move(row_counts)),
      max_chunk_rows_(max_chunk_rows) {}

void ChunkIterator::start_row_move() {
  const RowMove& row_move = coordinator_.get_row_moves()[move_index_];
  const TableReplicator& replicator = coordinator_.get_replicator(row_move);
  const ShardId scanned_shard = operation_ == ReshardChunk::Operation::kPurge && !has_cut_over_
                                    ? row_move.target_shard
                                    : row_move.source_shard;
  const bool keeps_source_rows = operation_ == ReshardChunk::Operation::kPurge && has_cut_over_ &&
                                 map_diff_.new_map.shared_tables.contains(row_move.table);
  if (keeps_source_rows || !connections_.find_table(scanned_shard, row_move.table)) {
    ++move_index_;
    return;
  }
  mysql::ConnectionPool& pool = connections_.get_pool(scanned_shard);
  const mysql::IndexScanner index_scanner(pool, replicator.get_table().name, replicator.get_key());
  mysql::ChunkPlan chunk_plan{mysql::ChunkMethod::kIndexScan, replicator.get_key(),
                              index_scanner.narrow_range({}, map_diff_.build_row_filter(row_move))};
  chunk_plan.estimated_row_count = index_scanner.estimate_row_count(chunk_plan.range);
  if (chunk_plan.get_id_density() >= mysql::kMinIdDensity)
    chunk_plan.method = mysql::ChunkMethod::kIdRange;
  const uint64_t average_row_bytes =
      pool.execute("SELECT AVG_ROW_LENGTH FROM information_schema.TABLES WHERE " +
                   mysql::build_table_filter(
                       connections_.get_qualified_name(scanned_shard, row_move.table)))
          .get_uint64();
  target_chunk_rows_ = std::clamp<uint64_t>(kTargetChunkBytes.at(static_cast<size_t>(operation_)) /
                                                std::max<uint64_t>(average_row_bytes, 100),
                                            1, max_chunk_rows_);
  remaining_range_ = chunk_plan.range;
  is_first_chunk_ = true;
  chunker_.emplace(pool, replicator.get_table().name, std::move(chunk_plan));
}

std::optional<job::WorkUnit> ChunkIterator::get_next_unit(const std::stop_token& stop_token) {
  while (!chunker_ && move_index_ < coordinator_.get_row_moves().size()) start_row_move();
  if (!chunker_) return std::nullopt;
  const RowMove& row_move = coordinator_.get_row_moves()[move_index_];
  const mysql::ChunkPlan& chunk_plan = chunker_->get_chunk_plan();
  const mysql::Chunker::SplitPoint next_chunk =
      remaining_range_.empty()
          ? mysql::Chunker::SplitPoint{remaining_range_.upper_bound, 0}
          : chunker_->find_chunk_end(remaining_range_, target_chunk_rows_,
                                     {.stop_token = stop_token}, max_chunk_rows_);
  ReshardChunk chunk{operation_, move_index_, {remaining_range_.lower_bound, next_chunk.end}};
  const bool is_last_chunk = next_chunk.end == remaining_range_.upper_bound;
  // Verification extends the first and last chunks to unbounded ranges, because the target may have
  // rows outside the source's key range.
  if (operation_ == ReshardChunk::Operation::kVerify && is_first_chunk_)
    chunk.range.lower_bound = mysql::KeyRange().lower_bound;
  if (operation_ == ReshardChunk::Operation::kVerify && is_last_chunk)
    chunk.range.upper_bound = mysql::KeyRange().upper_bound;
  const uint64_t moving_row_count =
      std::min(row_counts_.at(move_index_), chunk_plan.estimated_row_count);
  job::WorkUnit unit{std::format("{} {} from shard {} to {}, up to {}",
                                 kOperationNames.at(static_cast<size_t>(operation_)),
                                 row_move.table, row_move.source_shard, row_move.target_shard,
                                 chunk_plan.key.format_bound(chunk.range.upper_bound)),
                     chunk.to_json(),
                     std::min(next_chunk.row_count.value_or(target_chunk_rows_ / 2),
                              chunk_plan.estimated_row_count) *
                         moving_row_count / std::max<uint64_t>(chunk_plan.estimated_row_count, 1)};
  remaining_range_.lower_bound = next_chunk.end;
  is_first_chunk_ = false;
  if (is_last_chunk) {
    chunker_.reset();
    ++move_index_;
  }
  return unit;
}

}  // namespace shunt::sharding

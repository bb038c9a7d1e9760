#include "sharding/backup/dump_manifest.h"

#include <array>

#include "base/json.h"
#include "base/strings.h"
#include "sharding/backup/cbor_encoding.h"

namespace shunt::mysql {

constexpr auto get_json_fields(std::type_identity<Column>) {
  return std::tuple{
      JsonField{"name", &Column::name},           JsonField{"type", &Column::type},
      JsonField{"full_type", &Column::full_type}, JsonField{"charset", &Column::charset},
      JsonField{"collation", &Column::collation}, JsonField{"nullable", &Column::is_nullable},
      JsonField{"extra", &Column::extra}};
}

}  // namespace shunt::mysql

namespace shunt::sharding::backup {
namespace {

constexpr std::array<std::string_view, 4> kModeNames = {"all", "full_node", "sharded_only",
                                                        "local_only"};

}  // namespace

constexpr auto get_json_fields(std::type_identity<ShardChecksum>) {
  return std::tuple{JsonField{"next_id", &ShardChecksum::next_auto_increment},
                    JsonField{"digest", &ShardChecksum::checksum}};
}

constexpr auto get_json_fields(std::type_identity<DumpedTable>) {
  return std::tuple{JsonField{"name", &DumpedTable::name}, JsonField{"role", &DumpedTable::role},
                    JsonField{"definition", &DumpedTable::definition},
                    JsonField{"columns", &DumpedTable::columns},
                    JsonField{"shares", &DumpedTable::shard_checksums}};
}

constexpr auto get_json_fields(std::type_identity<DumpManifest>) {
  return std::tuple{JsonField{"id", &DumpManifest::id},
                    JsonField{"taken", &DumpManifest::snapshot_time},
                    JsonField{"mode", &DumpManifest::mode},
                    JsonField{"map", &DumpManifest::map_json},
                    JsonField{"tables", &DumpManifest::tables},
                    JsonField{"objects", &DumpManifest::objects},
                    JsonField{"shards", &DumpManifest::object_indexes_by_shard}};
}

std::string DumpManifest::serialize() const { return to_cbor(*this); }

DumpManifest DumpManifest::deserialize(std::string_view bytes) {
  return from_cbor<DumpManifest>(bytes, "the dump manifest");
}

DumpMode parse_mode(std::string_view text) {
  const auto* it = std::ranges::find(kModeNames, replace_all(to_lowercase(text), "-", "_"));
  if (it == kModeNames.end())
    throw PreconditionError("unknown mode '{}'; expected one of {}", text,
                            join_strings(kModeNames, ", "));
  return static_cast<DumpMode>(it - kModeNames.begin());
}

std::string_view to_string(DumpMode mode) { return kModeNames.at(static_cast<size_t>(mode)); }

bool DumpFilter::includes_table(const std::string& table, TableRole role) const {
  return !skipped_names.contains(table) &&
         mode != (role == TableRole::kLocal ? DumpMode::kShardedOnly : DumpMode::kLocalOnly);
}

uint64_t DumpManifest::get_row_count() const {
  uint64_t total_row_count = 0;
  for (const DumpedTable& table : tables) {
    for (const auto& [shard, shard_checksum] : table.shard_checksums)
      total_row_count += shard_checksum.checksum.row_count;
  }
  return total_row_count;
}

}  // namespace shunt::sharding::backup

#include "sharding/reshard/reshard_state.h"

#include "base/strings.h"
#include "sharding/metadata/active_map.h"
#include "sharding/metadata/consistency_check.h"

namespace shunt::sharding {
namespace {

ShardMap parse_stored_map(const std::string& json) {
  return ShardMetadata{.map_json = json}.parse_active_map();
}

// Returns the map to install as version 1. That is `requested_map` if the shards already conform to
// it. If only one shard has rows, it is a map that assigns all keys to that shard.
ShardMap choose_initial_map(const ShardMap& requested_map, const Accounts& accounts) {
  AdminClient admin_client(requested_map.shards, accounts);
  try {
    require_consistent_tables(admin_client,
                              {std::make_shared<ShardMap>(requested_map),
                               &admin_client.get_connection(requested_map.get_metadata_shard())},
                              requested_map.get_table_names());
    return requested_map;
  } catch (const PreconditionError&) {
    std::vector<ShardId> nonempty_shards = requested_map.get_shard_ids();
    std::erase_if(nonempty_shards, [&](ShardId shard) {
      return std::ranges::none_of(requested_map.rules, [&](const auto& rule) {
        return has_rows(admin_client.get_connection(shard), rule.first);
      });
    });
    if (nonempty_shards.size() != 1) throw;
    return make_single_shard_map(requested_map, nonempty_shards.front());
  }
}

// Returns the metadata stored on the current metadata shard. `known_metadata` may be stale and name
// a metadata shard that has since been removed, so newer versions are followed until none is found.
ShardMetadata read_authoritative_metadata(ShardMetadata known_metadata,
                                          const std::map<ShardId, Shard>& shard_overrides,
                                          const Accounts& accounts) {
  for (;;) {
    const ShardMap map = known_metadata.parse_active_map();
    auto shards = shard_overrides;
    shards.insert(map.shards.begin(), map.shards.end());
    AdminClient admin_client(shards, accounts);
    const auto stored_metadata =
        read_metadata(admin_client.get_connection(map.get_metadata_shard()));
    if (!stored_metadata || stored_metadata->version < known_metadata.version)
      return known_metadata;
    if (stored_metadata->version == known_metadata.version) return *stored_metadata;
    known_metadata = *stored_metadata;
  }
}

}  // namespace

ReshardState ReshardState::read_from_shards(const ShardMap& requested_map, const Accounts& accounts,
                                            bool is_aborting) {
  AdminClient(requested_map.shards, accounts)
      .wait_for_writable_nodes(requested_map.shard_wait_timeout, {});
  const auto discovered_metadata = find_active_metadata(requested_map, accounts);
  if (!discovered_metadata) {
    return {
        std::nullopt,
        {is_aborting ? requested_map : choose_initial_map(requested_map, accounts), requested_map},
        1,
        generate_random_token()};
  }
  const ShardMetadata active_metadata =
      read_authoritative_metadata(*discovered_metadata, requested_map.shards, accounts);
  if (active_metadata.schema_change && !is_aborting) {
    throw PreconditionError(
        "a schema change is incomplete; finish it by sending this statement again: {}",
        active_metadata.schema_change->sql);
  }
  if (!active_metadata.reshard)
    return {active_metadata,
            {active_metadata.parse_active_map(),
             is_aborting ? active_metadata.parse_active_map() : requested_map},
            active_metadata.version,
            generate_random_token()};
  const ReshardRecord& reshard_record = *active_metadata.reshard;
  if (!is_aborting && requested_map.to_json() != reshard_record.target_map &&
      requested_map.to_json() != active_metadata.map_json) {
    throw PreconditionError(
        "a reshard from version {} is in progress for another map. First {}",
        reshard_record.source_version,
        active_metadata.version > reshard_record.source_version
            ? "apply that map again (it is already live) to delete the old rows"
            : "apply that map again to finish, or apply the active map to roll back");
  }
  return {
      active_metadata,
      {parse_stored_map(reshard_record.source_map), parse_stored_map(reshard_record.target_map)},
      reshard_record.source_version,
      reshard_record.id,
      is_aborting || requested_map.to_json() != reshard_record.target_map};
}

void ReshardState::reload_metadata(const Accounts& accounts) {
  const auto known_metadata =
      active_metadata ? active_metadata : find_active_metadata(map_diff.new_map, accounts);
  if (!known_metadata) return;
  const ShardMetadata current_metadata =
      read_authoritative_metadata(*known_metadata, map_diff.get_all_shards(), accounts);
  const bool has_expected_map = current_metadata.version == old_version
                                    ? current_metadata.map_json == map_diff.old_map.to_json()
                                    : current_metadata.version == old_version + 1 &&
                                          current_metadata.map_json == map_diff.new_map.to_json();
  if (!has_expected_map ||
      (current_metadata.reshard ? current_metadata.reshard->id != reshard_id : is_in_progress())) {
    throw NonRetryableError(
        "another run of `shunt shards apply` has taken over; the active map is at version {}",
        current_metadata.version);
  }
  active_metadata = current_metadata;
}

}  // namespace shunt::sharding

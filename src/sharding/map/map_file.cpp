#include "sharding/map/map_file.h"

#include <format>

#include "base/file.h"
#include "base/strings.h"
#include "base/units.h"
#include "sharding/map/yaml_reader.h"

namespace shunt::sharding {
namespace {

using YAML::Node;

constexpr int kSecondsPerYear = 365 * 24 * 3600;

// Returns the numeric value of `node`, or nullopt if it is not a number. A quoted scalar is always
// a string. Throws PreconditionError for a numeric literal that Decimal cannot represent.
std::optional<Decimal> parse_number_node(const Node& node) {
  if (!node.IsScalar() || node.Tag() != "?") return std::nullopt;
  const std::string& text = node.Scalar();
  const auto number = Decimal::parse(text);
  if (!number && text.find_first_not_of("+-.0123456789") == std::string::npos) {
    throw PreconditionError(
        "{} is not a number of up to 20 digits and 18 decimals; quote it if it is a string",
        text.substr(0, 60));
  }
  return number;
}

class MapParser {
 public:
  MapParser(const std::string& text, const std::string& file_name) : reader_(text, file_name) {}

  ShardMap parse() {
    const Node& root = reader_.get_root();
    reader_.capture_errors(root, [&] {
      reader_.expect_fields(root, "version shards",
                            "namespaces shared this_shard_id reconnect_timeout_msec "
                            "shards_awaiting_timeout_sec config_rollback_timeout_sec "
                            "proxy_conn_count proxy_conn_concurrency proxy_conn_threads source_id");
      if (root["version"].Scalar() != "1") throw PreconditionError("`version` must be 1");
      reader_.for_each_entry(root, "shards", [&](const Node& node) { parse_shard(node); });
      if (map_.shards.empty()) throw PreconditionError("`shards` must list at least one shard");
      reader_.for_each_entry(root, "namespaces", [&](const Node& node) { parse_rule(node); });
      reader_.for_each_entry(root, "shared", [&](const Node& node) {
        map_.shared_tables.insert(parse_table_name(node));
      });
      parse_settings(root);
    });
    reader_.throw_if_errors();
    return std::move(map_);
  }

 private:
  struct ListedRange {
    KeyRange range;
    int line_number = 0;
  };

  void parse_settings(const Node& root) {
    auto read_setting = [&](const char* field, int min_value, int max_value, auto store_value) {
      if (!root[field]) return;
      reader_.capture_errors(root[field], [&] {
        store_value(YamlReader::read_integer(root, field, min_value, max_value));
      });
    };
    using std::chrono::seconds;
    read_setting("this_shard_id", -1, kMaxShardId, [&](int shard_id) {
      if (shard_id >= 0) map_.this_shard = parse_shard_reference(root, "this_shard_id");
    });
    read_setting("reconnect_timeout_msec", 1, 3'600'000,
                 [&](int timeout_value) { map_.reconnect_timeout = milliseconds(timeout_value); });
    read_setting("shards_awaiting_timeout_sec", -1, kSecondsPerYear, [&](int timeout_value) {
      map_.shard_wait_timeout = seconds(timeout_value < 0 ? kSecondsPerYear : timeout_value);
    });
    read_setting("config_rollback_timeout_sec", 3, 86'400,
                 [&](int timeout_value) { map_.rollback_timeout = seconds(timeout_value); });
  }

  ShardId parse_shard_reference(const Node& parent, const char* field) const {
    const ShardId shard_id{YamlReader::read_integer(parent, field, 0, kMaxShardId)};
    if (!map_.shards.contains(shard_id))
      throw PreconditionError("`{}` is {}, which is not in `shards`", field, shard_id);
    return shard_id;
  }

  void parse_shard(const Node& node) {
    reader_.expect_fields(node, "shard_id dsns", "");
    const ShardId shard_id{YamlReader::read_integer(node, "shard_id", 0, kMaxShardId)};
    if (map_.shards.contains(shard_id)) {
      throw PreconditionError("shard {} is already defined on line {}", shard_id,
                              map_.shards[shard_id].line_number);
    }
    Shard& new_shard = map_.shards[shard_id] = {.line_number = YamlReader::get_line_number(node)};
    if (node["dsns"].size() == 0)
      throw PreconditionError("`dsns` must list the addresses of shard {}", shard_id);
    reader_.for_each_entry(node, "dsns", [&](const Node& dsn) {
      Url url = Url::parse(dsn.Scalar());
      if (!is_in_word_list(url.scheme, "mysql mysqls") || url.path.size() < 2) {
        throw PreconditionError(
            "invalid DSN for shard {}; use mysql://user:password@host:port/database, or mysqls:// "
            "for TLS",
            shard_id);
      }
      if (url.port == 0) url.port = 3306;
      const auto [entry, is_inserted] =
          dsn_line_numbers_.emplace(url.get_address() + url.path, YamlReader::get_line_number(dsn));
      if (!is_inserted)
        throw PreconditionError("the DSN {} is already listed on line {}", entry->first,
                                entry->second);
      if (!new_shard.nodes.empty() && new_shard.nodes.front().path != url.path) {
        throw PreconditionError("all `dsns` of shard {} must name the same database", shard_id);
      }
      new_shard.nodes.push_back(url);
    });
  }

  std::string parse_table_name(const Node& node) {
    const std::string& table_name = node.Scalar();
    if (table_name.empty()) throw PreconditionError("expected a non-empty table name");
    const auto [entry, is_inserted] =
        table_line_numbers_.emplace(to_lowercase(table_name), YamlReader::get_line_number(node));
    if (!is_inserted)
      throw PreconditionError("table {} is already listed on line {}", table_name, entry->second);
    return table_name;
  }

  void parse_rule(const Node& node) {
    reader_.expect_fields(node, "namespace index default_shard", "keys");
    ShardingRule& sharding_rule = map_.rules[parse_table_name(node["namespace"])];
    sharding_rule.column = YamlReader::read_string(node, "index");
    sharding_rule.line_number = YamlReader::get_line_number(node);
    reader_.capture_errors(node["default_shard"], [&] {
      sharding_rule.placement.default_shard = parse_shard_reference(node, "default_shard");
    });
    std::vector<ListedRange> listed_ranges;
    reader_.for_each_entry(node, "keys", [&](const Node& keys_node) {
      reader_.expect_fields(keys_node, "shard_id values", "");
      const ShardId shard_id = parse_shard_reference(keys_node, "shard_id");
      reader_.for_each_entry(keys_node, "values", [&](const Node& value_node) {
        parse_key_value(value_node, shard_id, sharding_rule.placement, listed_ranges);
      });
    });
    merge_ranges(std::move(listed_ranges), sharding_rule.placement.ranges);
  }

  void parse_key_value(const Node& node, ShardId shard_id, Placement& placement,
                       std::vector<ListedRange>& listed_ranges) {
    if (node.IsNull())
      throw PreconditionError(
          "NULL always belongs to the default shard; remove it from `values`, or quote it if it is "
          "a string");
    const auto number = parse_number_node(node);
    const bool is_string = node.IsScalar() && !number;
    if (is_string ? !listed_ranges.empty() : !placement.string_keys.empty()) {
      throw PreconditionError(
          "`values` mixes numbers and strings for one table; use one type, and quote strings that "
          "look like numbers");
    }
    if (is_string) {
      const ShardId owner = placement.string_keys.emplace(node.Scalar(), shard_id).first->second;
      if (owner != shard_id)
        throw PreconditionError("key '{}' already belongs to shard {}", node.Scalar(), owner);
      return;
    }
    if (node.IsMap()) reader_.expect_fields(node, "range", "");
    const Node bounds = node.IsMap() ? node["range"] : node;
    const bool is_pair = bounds.IsSequence() && bounds.size() == 2;
    const auto min_key = is_pair ? parse_number_node(bounds[0]) : number;
    const auto max_key = is_pair ? parse_number_node(bounds[1]) : number;
    if (!min_key || !max_key)
      throw PreconditionError("a range must be a list of two numbers, such as [7, 10]");
    if (*min_key > *max_key)
      throw PreconditionError("range [{}, {}] is reversed; put the lower bound first",
                              min_key->to_string(), max_key->to_string());
    listed_ranges.push_back({{*min_key, *max_key, shard_id}, YamlReader::get_line_number(node)});
  }

  void merge_ranges(std::vector<ListedRange> listed_ranges, std::vector<KeyRange>& ranges) {
    std::ranges::stable_sort(listed_ranges, {}, [](const ListedRange& listed_range) {
      return listed_range.range.min_key;
    });
    int last_range_line = 0;  // The line number of the range with the highest `max_key` so far.
    for (const auto& [range, line_number] : listed_ranges) {
      if (ranges.empty() || ranges.back().max_key < range.min_key) {
        ranges.push_back(range);
      } else if (ranges.back().shard != range.shard) {
        reader_.add_error(line_number,
                          std::format("key {} of shard {} also belongs to shard {}, on line {}",
                                      range.min_key.to_string(), range.shard, ranges.back().shard,
                                      last_range_line));
        continue;
      } else if (range.max_key <= ranges.back().max_key) {
        continue;
      }
      ranges.back().max_key = range.max_key;
      last_range_line = line_number;
    }
  }

  YamlReader reader_;
  ShardMap map_;
  std::map<std::string, int> dsn_line_numbers_;  // The key is "host:port/database".
  std::map<std::string, int> table_line_numbers_;
};

}  // namespace

ShardMap parse_map(const std::string& text, const std::string& file_name) {
  return MapParser(text, file_name).parse();
}

ShardMap read_map(const std::string& path) {
  return parse_map(read_text_file(path, 4 * kMiB), path);
}

}  // namespace shunt::sharding

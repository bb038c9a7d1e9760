#include "router/planner/probe.h"

#include <format>

#include "base/strings.h"

namespace shunt::router {

Sample::Family Sample::family(bool is_column) const {
  if (is_integer(field.type)) return Family::kInteger;
  switch (field.type) {
    case FieldType::kDecimal:
      return Family::kDecimal;
    case FieldType::kFloat:
    case FieldType::kDouble:
      return Family::kFloat;
    case FieldType::kDate:
    case FieldType::kDateTime:
      return Family::kDate;
    case FieldType::kTime:
      return Family::kTime;
    case FieldType::kTimestamp:
      return Family::kTimestamp;
    case FieldType::kBit:
      return Family::kBit;
    case FieldType::kNull:
    case FieldType::kVarChar:
    case FieldType::kVarString:
    case FieldType::kString:
      return is_column && (field.flags & Field::kEnumOrSet) != 0 ? Family::kEnum : Family::kText;
    default:
      return is_blob(field.type) ? Family::kText : Family::kOther;
  }
}

std::string probed_name(size_t column) { return std::format("_shunt{}", column); }

std::vector<Sample> probe(BackendConnection& link, std::string_view query, size_t count) {
  constexpr size_t kFacts = 4;
  std::vector<std::string> items;
  for (size_t i = 0; i < count; ++i) {
    const std::string none = std::format("LEFT(IFNULL(CONCAT({}), ''), 0)", probed_name(i));
    items.push_back(
        std::format("{0}, CHARSET({0}), COLLATION({0}), IF(CONCAT({1}, ' ') = {1}, "
                    "HEX(WEIGHT_STRING(CONCAT({1}, ' '))), '')",
                    probed_name(i), none));
  }
  link.send_request(
      Command::kQuery,
      std::format("SELECT {} FROM (SELECT 1) one LEFT JOIN ({}) probed ON TRUE LIMIT 1",
                  join_strings(items, ", "), query));
  const std::vector<Field> fields = link.read_header();
  std::vector<Sample> samples;
  std::vector<Cell> cells;
  while (const auto row = link.read_row()) {
    split_row(*row, fields, RowEncoding::kText, cells);
    for (size_t at = 0; at < cells.size(); at += kFacts) {
      auto fact = [&](size_t i) { return std::string(cells[at + i].value_or("")); };
      samples.push_back({fields[at], fact(1), fact(2), from_hex(fact(3))});
    }
  }
  if (samples.size() != count)
    throw NonRetryableError("a shard did not tell the types of the query's columns");
  return samples;
}

std::vector<std::vector<Field>> read_heads(std::span<BackendConnection* const> links) {
  // A server's plan decides which kind of string or integer it sends.
  auto alike = [](const Field& one, const Field& other) {
    auto kind = [](FieldType type) {
      return is_integer(type) ? FieldType::kLong : std::min(type, FieldType::kTinyBlob);
    };
    return one.name == other.name && kind(one.type) == kind(other.type);
  };
  std::vector<std::vector<Field>> heads;
  for (BackendConnection* link : links) {
    heads.push_back(link->read_header());
    if (!std::ranges::equal(heads.back(), heads.front(), alike)) {
      throw PreconditionError("the shards' tables differ; `shunt shards check` tells where");
    }
  }
  return heads;
}

uint16_t warnings_of(std::span<BackendConnection* const> links) {
  size_t count = 0;
  for (const BackendConnection* link : links) count += link->get_last_ok_packet().warning_count;
  return static_cast<uint16_t>(std::min<size_t>(count, 0xffff));
}

}  // namespace shunt::router

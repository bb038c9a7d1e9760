#include "router/planner/grouped.h"

#include <format>

#include "base/strings.h"
#include "base/units.h"
#include "router/planner/partials.h"

namespace shunt::router {
namespace {

constexpr size_t kMostPartialBytes = 64 * kMiB;

std::vector<Field> client_fields(const Scatter& scatter, BackendConnection& link) {
  std::vector<Field> fields = describe(link, scatter.statement.text);
  for (size_t i = 0; i < std::min(fields.size(), scatter.fields.size()); ++i) {
    fields[i].copy_names_from(scatter.fields[i]);
  }
  return fields;
}

class GroupedMerge : public Merge {
 public:
  GroupedMerge(const Outputs& outputs, BackendConnection& link)
      : fields_(client_fields(outputs.scatter(), link)),
        partials_(outputs, link),
        room_(std::min(outputs.scatter().catalog.max_packet_bytes, kMostPartialBytes)),
        takes_zero_dates_(!outputs.scatter().sql_mode.contains("NO_ZERO")) {}

  std::string shard_sql() const override { return partials_.shard_sql(); }
  std::string description() const override { return "partial results finished on the first"; }

  uint16_t run(std::span<BackendConnection* const> links, RowEncoding encoding,
               ResponseWriter& reply) override {
    for (BackendConnection* link : links)
      link->send_request(Command::kQuery, partials_.shard_sql());
    const std::string sql = partials_.final_sql(gather(links), fields_, encoding);
    if (sql.size() >= room_) refuse_size();
    const uint16_t warnings = warnings_of(links);
    BackendConnection& finisher = *links.front();
    finisher.send_request(sql, encoding);
    const std::vector<Field> finished = finisher.read_header();
    // Binary rows can only be read by the types that they were made with.
    for (size_t i = 0; encoding == RowEncoding::kBinary && i < finished.size(); ++i) {
      const bool same_sign = ((finished[i].flags ^ fields_[i].flags) & Field::kUnsigned) == 0;
      const bool bits = fields_[i].type == FieldType::kBit;
      if (bits || (finished[i].type == fields_[i].type && same_sign)) continue;
      const Field named = std::exchange(fields_[i], finished[i]);
      fields_[i].copy_names_from(named);
    }
    reply.write_header(fields_);
    while (const auto row = finisher.read_row()) reply.write_row(*row);
    return std::max(warnings, finisher.get_last_ok_packet().warning_count);
  }

 private:
  [[noreturn]] void refuse_size() const {
    throw PreconditionError(
        "the shards' groups come to over {}, the most that one can finish; group by the "
        "sharding key too, or narrow the query",
        format_bytes(room_));
  }

  // The partial rows as a table. Their text has only digits, signs and letters.
  std::string gather(std::span<BackendConnection* const> links) const {
    const auto& carriers = partials_.carriers();
    const std::vector<Field> fields = read_heads(links).front();
    std::vector<size_t> longest(fields.size());
    std::vector<Cell> cells;
    std::string table = "JSON_TABLE('[";
    for (BackendConnection* link : links) {
      while (const auto row = link->read_row()) {
        split_row(*row, fields, RowEncoding::kText, cells);
        table += table.ends_with(']') ? ",[" : "[";
        for (size_t i = 0; i < cells.size(); ++i) {
          if (cells[i]) check(*cells[i], carriers[i]);
          longest[i] = std::max(longest[i], cells[i].value_or("").size());
          cells[i] ? table.append("\"").append(*cells[i]).append("\",") : table.append("null,");
        }
        table.back() = ']';
        if (table.size() >= room_) refuse_size();
      }
    }
    table += "]', '$[*]' COLUMNS (";
    for (size_t i = 0; i < fields.size(); ++i) {
      table += std::format("{}{} {} PATH '$[{}]' ERROR ON ERROR", i == 0 ? "" : ", ",
                           probed_name(i), carriers[i].declaration(longest[i]), i);
    }
    return table + ")) partial";
  }

  void check(std::string_view value, const Carrier& carrier) const {
    if (std::ranges::any_of(value, [](char c) { return c == '\'' || c == '"' || c == '\\'; })) {
      throw RetryableError("a column has just changed its type; try again");
    }
    if (carrier.is_date() && !takes_zero_dates_ && value.contains("-00")) {
      throw PreconditionError(
          "across shards, the date {} cannot be grouped under NO_ZERO_DATE or NO_ZERO_IN_DATE",
          value);
    }
  }

  std::vector<Field> fields_;
  const Partials partials_;
  const size_t room_;
  const bool takes_zero_dates_;
};

}  // namespace

std::unique_ptr<Merge> plan_grouped(const Outputs& outputs, BackendConnection& link) {
  return std::make_unique<GroupedMerge>(outputs, link);
}

}  // namespace shunt::router

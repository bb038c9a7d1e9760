#include "router/executor/tally.h"

#include <format>

#include "base/strings.h"

namespace shunt::router {
namespace {

constexpr std::string_view kAtRow = " at row ";
// A server gives these once for a statement, however many rows it has.
constexpr std::string_view kOncePerStatement = "1287 1364 1592 1681";

// Of "Rows matched: 2  Changed: 1  Warnings: 0", in any language.
std::vector<uint64_t> counts_in(const std::string& info) {
  std::vector<uint64_t> counts;
  for (size_t at = 0; (at = info.find_first_of("0123456789", at)) != std::string::npos;) {
    size_t length = 0;
    counts.push_back(std::stoull(info.substr(at, 19), &length));
    at += length;
  }
  return counts;
}

// From 1. 0 if the message names none.
size_t row_named_in(const std::string& message) {
  const size_t at = message.rfind(kAtRow);
  return at == std::string::npos ? 0 : std::strtoull(&message[at + kAtRow.size()], nullptr, 10);
}

std::vector<Warning> all_warnings(const std::map<sharding::ShardId, Share>& shares,
                                  uint64_t& count) {
  std::multimap<size_t, Warning> by_row;
  std::set<std::string> said;
  for (const auto& [shard, share] : shares) {
    count += share.outcome.warning_count;
    for (Warning warning : share.warnings) {
      if (is_in_word_list(warning.code, kOncePerStatement) &&
          !said.insert(warning.message).second) {
        --count;
        continue;
      }
      warning.message = share.renumbered(warning.message);
      by_row.emplace(row_named_in(warning.message), warning);
    }
  }
  std::vector<Warning> warnings;
  for (const auto& [row, warning] : by_row) warnings.push_back(warning);
  return warnings;
}

std::string info_of(const mysql::Statement& statement,
                    const std::map<sharding::ShardId, Share>& shares, uint64_t warnings) {
  using Verb = mysql::Statement::Verb;
  if (statement.verb == Verb::kDelete) return "";
  std::array<uint64_t, 2> sums{};
  for (const auto& [shard, share] : shares) {
    std::vector<uint64_t> counts = counts_in(share.outcome.info);
    // Of a single row, a server gives none.
    const uint64_t affected = share.outcome.affected_rows;
    if (share.rows.size() == 1)
      counts = {1, affected > 1 || (affected == 0 && statement.has_ignore)};
    counts.resize(2);
    sums = {sums[0] + counts[0], sums[1] + counts[1]};
  }
  return statement.verb == Verb::kUpdate
             ? std::format("Rows matched: {}  Changed: {}  Warnings: {}", sums[0], sums[1],
                           warnings)
             : std::format("Records: {}  Duplicates: {}  Warnings: {}", sums[0], sums[1], warnings);
}

}  // namespace

uint64_t Share::matched() const {
  const std::vector<uint64_t> counts = counts_in(outcome.info);
  return std::max(returned, counts.empty() ? outcome.affected_rows : counts.front());
}

std::string Share::renumbered(const std::string& message) const {
  const size_t row = row_named_in(message);
  const std::string end = std::format("{}{}", kAtRow, row);
  if (row == 0 || row > rows.size() || !message.ends_with(end)) return message;
  return std::format("{}{}{}", message.substr(0, message.size() - end.size()), kAtRow,
                     rows[row - 1] + 1);
}

Written tally(const mysql::Statement& statement, const Route& route,
              const std::map<sharding::ShardId, Share>& shares) {
  Written written;
  uint64_t warnings = 0;
  written.warnings = all_warnings(shares, warnings);
  written.outcome.warning_count = static_cast<uint16_t>(std::min<uint64_t>(warnings, 0xffff));
  written.outcome.info = info_of(statement, shares, warnings);
  // A server reports the first value that it made, or else the last that it was given.
  for (const auto& [shard, counted] : route.places) {
    const Share& share = shares.at(shard);
    if (counted && written.generated == 0) written.generated = share.generated;
    if (share.outcome.insert_id != 0) written.outcome.insert_id = share.outcome.insert_id;
  }
  for (const auto& [shard, share] : shares) {
    written.outcome.affected_rows += share.outcome.affected_rows;
    if (written.generated == 0) written.generated = share.generated;
  }
  if (written.generated != 0) written.outcome.insert_id = written.generated;
  return written;
}

}  // namespace shunt::router

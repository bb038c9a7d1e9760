#include "mysql/chunking/row_hasher.h"

#include <libdeflate.h>

#include <array>
#include <charconv>
#include <format>

#include "base/strings.h"

namespace shunt::mysql {

// The maximum text length of a number or timestamp, except for a long DECIMAL.
constexpr size_t kMaxTermBytes = 32;

uint64_t compute_crc32(std::string_view bytes) {
  return libdeflate_crc32(0, bytes.data(), bytes.size());
}

// The hash of a row is the CRC32 of a comma-separated list of terms. A numeric or temporal value is
// its own term; any other value is replaced by its CRC32, which bounds the list's length. NULL has
// no term, so a '-' marker follows each nullable column to identify which one is NULL.
RowHasher::RowHasher(std::span<const Column> columns) {
  std::string term_list;
  for (const Column& column : columns) {
    const ValueEncoding encoding = get_value_encoding(column);
    const Term term{encoding == ValueEncoding::kBytes || encoding == ValueEncoding::kText,
                    column.is_nullable};
    // CRC32() already hashes the stored bytes of a character column, and a cast would copy them.
    const bool is_text = term.is_hashed && !column.charset.empty();
    const std::string value_sql =
        is_text ? quote_identifier(column.name) : build_copy_expression(column);
    term_list += term.is_hashed ? std::format("CRC32({}), ", value_sql) : value_sql + ", ";
    if (term.is_nullable) term_list += "'-', ";
    terms_.push_back(term);
  }
  select_clause_ = std::format(
      "SELECT COUNT(*), SUM(CRC32(CONCAT_WS(',', {}''))) MOD 18446744073709551616 ", term_list);
}

Checksum RowHasher::hash_row(Connection::Fields fields) const {
  std::string term_list;
  term_list.reserve(kMaxTermBytes * terms_.size());
  for (size_t i = 0; i < terms_.size(); ++i) {
    if (fields[i] && terms_[i].is_hashed) {
      std::array<char, kMaxTermBytes> digits;
      term_list.append(digits.begin(),
                       std::to_chars(digits.begin(), digits.end(), compute_crc32(*fields[i])).ptr);
    } else if (fields[i]) {
      term_list.append(*fields[i]);
    }
    if (fields[i]) term_list.push_back(',');
    if (terms_[i].is_nullable) term_list.append(std::string_view("-,"));
  }
  return {1, compute_crc32(term_list)};
}

Checksum RowHasher::query_checksum(Connection& connection, std::string_view from_clause,
                                   const QueryLimits& limits) const {
  const QueryResult result = connection.execute(select_clause_ + std::string(from_clause), limits);
  return {result.get_uint64(0, 0), result.get_uint64(0, 1)};
}

}  // namespace shunt::mysql

#include "mysql/chunking/row_writer.h"

#include <array>
#include <format>
#include <ranges>

#include "base/strings.h"

namespace shunt::mysql {
namespace {

constexpr size_t kMaxBatchBytes = 512 << 10;
// The server raises this warning for the empty value of an ENUM, although it stores it correctly.
constexpr unsigned kWarningDataTruncated = 1265;

// Maps each byte to its two-byte escape sequence, or to zeros if the byte needs no escaping.
using EscapeTable = std::array<std::array<char, 2>, 256>;

constexpr EscapeTable build_escape_table(bool is_for_literal) {
  EscapeTable escapes{};
  escapes['\\'] = {'\\', '\\'};
  if (is_for_literal) {
    escapes['\''] = {'\'', '\''};
    escapes[0] = {'\\', '0'};
  } else {
    escapes['\t'] = {'\\', 't'};
    escapes['\n'] = {'\\', 'n'};
  }
  return escapes;
}

constexpr EscapeTable kLoadDataEscapes = build_escape_table(false);
constexpr EscapeTable kLiteralEscapes = build_escape_table(true);

void append_escaped(std::string& output, std::string_view bytes, const EscapeTable& escapes) {
  size_t run_begin = 0;
  for (size_t i = 0; i < bytes.size(); ++i) {
    const auto& escape = escapes[static_cast<unsigned char>(bytes[i])];
    if (escape[0] == 0) continue;
    output.append(bytes.substr(run_begin, i - run_begin)).append(escape.data(), escape.size());
    run_begin = i + 1;
  }
  output.append(bytes.substr(run_begin));
}

bool is_all_digits(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](char character) {
    return character >= '0' && character <= '9';
  });
}

// Returns the LOAD DATA statement for `columns`. Input fields are binary strings, which kOrdinal
// and kText columns would misinterpret, so a SET clause converts them.
std::string build_load_data_sql(const TableName& table, std::span<const Column> columns) {
  auto needs_conversion = [](const Column& column) {
    return get_value_encoding(column) == ValueEncoding::kOrdinal ||
           get_value_encoding(column) == ValueEncoding::kText;
  };
  const bool has_conversions = std::ranges::any_of(columns, needs_conversion);
  std::vector<std::string> targets;
  std::vector<std::string> conversions;
  for (const Column& column : columns) {
    const std::string name = quote_identifier(column.name);
    // If the statement has a SET clause, MariaDB replaces an AUTO_INCREMENT value of 0 despite
    // NO_AUTO_VALUE_ON_ZERO, unless the SET clause assigns that column too.
    const bool is_auto_increment = has_conversions && column.extra.contains("auto_increment");
    if (!needs_conversion(column) && !is_auto_increment) {
      targets.push_back(name);
      continue;
    }
    const std::string& variable = targets.emplace_back(std::format("@v{}", targets.size()));
    conversions.push_back(get_value_encoding(column) == ValueEncoding::kOrdinal
                              ? std::format("{} = CAST({} AS UNSIGNED)", name, variable)
                              : std::format("{} = CONVERT({} USING utf8mb4)", name, variable));
  }
  return std::format("LOAD DATA LOCAL INFILE 'rows' INTO TABLE {} CHARACTER SET binary ({}){}{}",
                     table.to_sql(), join_strings(targets, ", "),
                     conversions.empty() ? "" : " SET ", join_strings(conversions, ", "));
}

std::string build_insert_prefix(const TableName& table, std::span<const Column> columns) {
  return std::format("INSERT INTO {} ({}) VALUES ", table.to_sql(),
                     join_strings(columns, ", ", [](const Column& column) {
                       return quote_identifier(column.name);
                     }));
}

}  // namespace

std::vector<Column> get_writable_columns(const Table& table) {
  std::vector<Column> columns = table.columns;
  std::erase_if(columns, [](const Column& column) { return column.is_generated; });
  return columns;
}

RowWriter::RowWriter(Connection& connection, const TableName& table,
                     std::span<const Column> columns, QueryLimits limits)
    : connection_(connection),
      limits_(std::move(limits)),
      uses_load_data_(connection.supports_load_data()),
      statement_prefix_(uses_load_data_ ? build_load_data_sql(table, columns)
                                        : build_insert_prefix(table, columns)) {
  encodings_.append_range(columns | std::views::transform(get_value_encoding));
}

std::vector<std::string> RowWriter::get_session_settings() {
  // Strict mode is disabled, because a table may contain values that it rejects, such as zero
  // dates.
  return {"time_zone = '+00:00'", "sql_mode = 'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES'"};
}

void RowWriter::add_row(Connection::Fields fields) {
  uses_load_data_ ? append_load_data_line(fields) : append_value_tuple(fields);
  ++batch_row_count_;
  if (batch_.size() >= kMaxBatchBytes) flush();
}

void RowWriter::append_load_data_line(Connection::Fields fields) {
  for (const auto& field : fields) {
    if (field) {
      append_escaped(batch_, *field, kLoadDataEscapes);
    } else {
      batch_ += "\\N";
    }
    batch_ += '\t';
  }
  batch_.back() = '\n';
}

void RowWriter::append_value_tuple(Connection::Fields fields) {
  batch_ += batch_row_count_ == 0 ? std::string_view(statement_prefix_) : ",";
  for (size_t i = 0; i < fields.size(); ++i) {
    batch_ += i == 0 ? '(' : ',';
    const bool is_numeric =
        encodings_[i] == ValueEncoding::kNumber || encodings_[i] == ValueEncoding::kOrdinal;
    if (!fields[i]) {
      batch_ += "NULL";
    } else if (is_numeric && fields[i]->size() <= 20 && is_all_digits(*fields[i])) {
      batch_ += *fields[i];
    } else {
      batch_ += encodings_[i] == ValueEncoding::kBytes ? "_binary'" : "'";
      append_escaped(batch_, *fields[i], kLiteralEscapes);
      batch_ += '\'';
    }
  }
  batch_ += ')';
}

void RowWriter::flush() {
  if (batch_row_count_ == 0) return;
  if (uses_load_data_) {
    load_batch();
  } else {
    connection_.execute(batch_, limits_);
  }
  batch_.clear();
  batch_row_count_ = 0;
}

// LOAD DATA LOCAL skips invalid rows with a warning where INSERT would fail, so this checks the
// affected row count and throws that warning as an error.
void RowWriter::load_batch() {
  if (connection_.load_data(statement_prefix_, batch_, limits_).affected_row_count ==
      batch_row_count_)
    return;
  QueryResult warnings = connection_.execute("SHOW WARNINGS");
  std::erase_if(warnings.rows,
                [](const Row& row) { return row[1] == std::to_string(kWarningDataTruncated); });
  const auto error_code = static_cast<unsigned>(warnings.get_uint64(0, 1));
  throw_mysql_error(error_code, std::format("LOAD DATA skipped a row: {} (error {})",
                                            warnings.get_string(0, 2), error_code));
}

}  // namespace shunt::mysql

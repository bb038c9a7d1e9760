#pragma once

#include <expected>
#include <stop_token>

#include "base/checksum.h"
#include "clickhouse/client/table.h"
#include "clickhouse/model/part.h"

namespace shunt::clickhouse {

// Returns the checksum of all stored values in `parts` of `table_name`, which must have the schema
// of `table`.
Checksum compute_row_checksum(const Table& table, const Node& node, const TableName& table_name,
                              const Parts& parts, const std::stop_token& stop_token);

// Returns a checksum of the file hashes and column types of `parts`. It represents their content
// only after the files have been verified against those hashes.
Checksum compute_file_checksum(const Node& node, const TableName& table_name, const Parts& parts);

// Runs CHECK TABLE on `table_name`. The error describes a corrupt part.
std::expected<void, std::string> check_table_files(const Table& table, const Node& node,
                                                   const TableName& table_name,
                                                   const std::stop_token& stop_token);

// Returns the arguments for an SQL hash function that cover every stored value of a row.
std::string format_hash_arguments(const Table& table);

}  // namespace shunt::clickhouse

#pragma once

#include "mysql/schema/value_encoding.h"

namespace shunt::mysql {

// Returns the columns of `table` that an INSERT can set, which excludes generated columns.
std::vector<Column> get_writable_columns(const Table& table);

// Inserts rows in batches of bounded size, within the connection's open transaction if it has one.
// It uses LOAD DATA if the server supports it, because that costs the server about 20% less than
// INSERT.
//
// add_row() and flush() throw QueryError if the server rejects a row, for example as a duplicate
// key. Other rows of the batch may have been inserted, so the caller must roll back.
class RowWriter {
 public:
  // `connection` must use get_session_settings() and outlive this object.
  RowWriter(Connection& connection, const TableName& table, std::span<const Column> columns,
            QueryLimits limits = {});

  // Returns the session settings that the source and target connections need to transfer values
  // without conversion.
  static std::vector<std::string> get_session_settings();

  // Buffers one row. `fields` has one value for each column, as selected by
  // build_copy_select_list().
  void add_row(Connection::Fields fields);
  // Sends the buffered rows to the server. The caller must call it after the last add_row().
  void flush();

 private:
  void append_load_data_line(Connection::Fields fields);
  void append_value_tuple(Connection::Fields fields);
  void load_batch();

  Connection& connection_;
  const QueryLimits limits_;
  const bool uses_load_data_;
  std::vector<ValueEncoding> encodings_;
  // The LOAD DATA statement, or the INSERT up to its VALUES keyword.
  std::string statement_prefix_;
  std::string batch_;
  uint64_t batch_row_count_ = 0;  // The number of rows in `batch_`.
};

}  // namespace shunt::mysql

#pragma once

#include "mysql/schema/schema.h"

namespace shunt::sharding {

// The maximum number of rows that one statement lists by key.
constexpr size_t kMaxRowsPerStatement = 2000;

// Returns the SELECT list that reads `columns` in the encoding that build_in_predicate() expects.
std::string build_select_list(const std::vector<mysql::Column>& columns);
// Returns the SQL condition for the rows whose `columns` equal one of `key_values`. Set
// `has_ambiguous_timestamps` if the values were converted through a client's time zone: around a
// daylight saving change two TIMESTAMPs have the same local time, and the condition then matches
// both.
std::string build_in_predicate(const std::vector<mysql::Column>& columns,
                               std::span<const mysql::Row> key_values,
                               bool has_ambiguous_timestamps = false);

}  // namespace shunt::sharding

#pragma once

#include <map>
#include <string>

namespace shunt::clickhouse {

// Maps the names of ClickHouse settings to their values.
using Settings = std::map<std::string, std::string>;

}  // namespace shunt::clickhouse

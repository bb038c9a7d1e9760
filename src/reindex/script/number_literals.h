#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace shunt::reindex {

// JavaScript stores every number as a double, so it serializes 1.0 as 1 and 9223372036854775807 as
// 9223372036854776000. These functions process a script's input and output so that a number that
// the script does not modify, or only moves, keeps its original literal. Both require valid JSON.

// Appends the script's input for `original_json` to `output`. Different literals that round to the
// same double are replaced by adjacent doubles, so that restore_number_literals() can distinguish
// them.
void append_script_input(std::string& output, std::string_view original_json);

// Returns the script's `result_json` with the number literals of `original_json` restored.
std::string restore_number_literals(std::string_view original_json, std::string_view result_json);

}  // namespace shunt::reindex

#include "router/protocol/statement_parameters.h"

#include "base/strings.h"
#include "base/units.h"

namespace shunt::router {

void StatementParameters::add_long_data(std::string_view body, size_t max_bytes) {
  PayloadReader reader(body);
  const size_t index = reader.read_integer(2);
  if (index >= bindings_.size()) {
    throw ProtocolError(
        "COM_STMT_SEND_LONG_DATA has parameter index {}, but the statement has {} parameters",
        index, bindings_.size());
  }
  long_data_bytes_ += reader.get_remaining_bytes().size();
  if (long_data_bytes_ > max_bytes)
    throw ProtocolError("the long data parameters are larger than the limit of {}",
                        format_bytes(max_bytes));
  long_data_[index] += reader.get_remaining_bytes();
}

void StatementParameters::bind_values(std::string_view body) {
  if (bindings_.empty()) return;
  PayloadReader reader(body);
  // Skip the cursor flags and the iteration count. Clients accept a result without a cursor.
  reader.read_bytes(5);
  const std::string_view null_bitmap = reader.read_bytes((bindings_.size() + 7) / 8);
  if (reader.read_integer(1) != 0) {
    for (Binding& binding : bindings_)
      binding = {reader.read_fixed_integer<FieldType>(), reader.read_fixed_integer<uint8_t>()};
    has_types_ = true;
  }
  if (!has_types_)
    throw ProtocolError("the first COM_STMT_EXECUTE of a statement has no parameter types");
  for (size_t i = 0; i < bindings_.size(); ++i) {
    Binding& binding = bindings_[i];
    if (const auto long_data_it = long_data_.find(i); long_data_it != long_data_.end()) {
      if (binding.type < FieldType::kTinyBlob) binding.type = FieldType::kBlob;
      binding.value = std::move(long_data_it->second);
    } else if ((null_bitmap[i / 8] >> i % 8 & 1) != 0 || binding.type == FieldType::kNull) {
      binding.value.reset();
    } else {
      binding.value = read_binary_value(reader, binding.type);
    }
  }
  clear_long_data();
}

void StatementParameters::clear_long_data() {
  long_data_.clear();
  long_data_bytes_ = 0;
}

std::string StatementParameters::to_sql_literal(size_t index, mysql::SqlMode quoting) const {
  const auto& [type, flags, value] = bindings_.at(index);
  if (!value) return "NULL";
  std::string text = format_binary_value(*value, type, (flags & 0x80) != 0);
  if (is_integer(type)) return text;
  if (is_blob(type)) return "_binary X'" + to_hex(text) + "'";
  if (type == FieldType::kDate) return "DATE'" + text + "'";
  if (type == FieldType::kTime || type == FieldType::kDateTime || type == FieldType::kTimestamp) {
    if (text.ends_with(".000000")) text.resize(text.size() - 7);
    return (type == FieldType::kTime ? "TIME'" : "TIMESTAMP'") + text + "'";
  }
  if (type == FieldType::kFloat || type == FieldType::kDouble || type == FieldType::kDecimal ||
      type == FieldType::kLegacyDecimal) {
    if (text.empty() || text.find_first_not_of("0123456789+-.eE") != std::string::npos ||
        text.contains("--")) {
      throw PreconditionError("parameter {} is not a number", index + 1);
    }
    const bool is_floating_point = type == FieldType::kFloat || type == FieldType::kDouble;
    return is_floating_point && !text.contains('e') ? text + "e0" : text;
  }
  if (quoting.has_backslash_escapes) text = replace_all(text, "\\", "\\\\");
  return "'" + replace_all(text, "'", "''") + "'";
}

std::string StatementParameters::build_execute_body(uint32_t statement_id) const {
  PayloadWriter writer;
  writer.write_integer(statement_id, 4).write_integer(0, 1).write_integer(1, 4);
  if (bindings_.empty()) return writer.payload;
  std::string null_bitmap((bindings_.size() + 7) / 8, '\0');
  for (size_t i = 0; i < bindings_.size(); ++i) {
    if (!bindings_[i].value)
      null_bitmap[i / 8] = static_cast<char>(null_bitmap[i / 8] | 1 << i % 8);
  }
  writer.write_bytes(null_bitmap).write_integer(1, 1);
  for (const Binding& binding : bindings_) {
    writer.write_integer(static_cast<uint8_t>(binding.type), 1).write_integer(binding.flags, 1);
  }
  for (const auto& [type, flags, value] : bindings_) {
    if (!value) continue;
    const bool has_fixed_size =
        is_integer(type) || type == FieldType::kFloat || type == FieldType::kDouble;
    has_fixed_size ? writer.write_bytes(*value) : writer.write_lenenc_string(*value);
  }
  return std::move(writer.payload);
}

}  // namespace shunt::router

#include "router/protocol/messages.h"

#include <bit>
#include <format>

namespace shunt::router {
namespace {

// Returns the byte size of a binary value of `type`, or 0 if the value is length-prefixed.
size_t get_fixed_size(FieldType type) {
  switch (type) {
    case FieldType::kTiny:
      return 1;
    case FieldType::kShort:
    case FieldType::kYear:
      return 2;
    case FieldType::kLong:
    case FieldType::kInt24:
    case FieldType::kFloat:
      return 4;
    case FieldType::kLongLong:
    case FieldType::kDouble:
      return 8;
    default:
      return 0;
  }
}

// A binary row begins with a zero byte and a NULL bitmap whose first two bits are unused.
size_t get_null_bitmap_size(size_t column_count) { return (column_count + 9) / 8; }

std::string format_temporal_value(std::string_view value, FieldType type) {
  std::string padded_value(value);
  padded_value.resize(12);  // The binary encoding omits trailing components that are zero.
  PayloadReader reader(padded_value);
  std::string formatted_text;
  if (type == FieldType::kTime) {
    const bool is_negative = reader.read_integer(1) != 0;
    const uint64_t days = reader.read_integer(4);
    formatted_text =
        std::format("{}{:02}", is_negative ? "-" : "", 24 * days + reader.read_integer(1));
  } else {
    formatted_text = std::format("{:04}", reader.read_integer(2));
    for (int component_index = 0; component_index < 2; ++component_index)
      formatted_text += std::format("-{:02}", reader.read_integer(1));
    if (type == FieldType::kDate) return formatted_text;
    formatted_text += std::format(" {:02}", reader.read_integer(1));
  }
  for (int component_index = 0; component_index < 2; ++component_index)
    formatted_text += std::format(":{:02}", reader.read_integer(1));
  return formatted_text + std::format(".{:06}", reader.read_integer(4));
}

}  // namespace

SqlError SqlError::parse(std::string_view payload) {
  PayloadReader reader(payload);
  reader.read_bytes(1);
  const auto code = reader.read_fixed_integer<uint16_t>();
  const std::string_view sql_state =
      reader.get_remaining_bytes().starts_with('#') ? reader.read_bytes(6).substr(1) : "HY000";
  return {code, sql_state, reader.get_remaining_bytes()};
}

std::string SqlError::to_payload() const {
  return PayloadWriter()
      .write_integer(0xff, 1)
      .write_integer(code_, 2)
      .write_bytes("#")
      .write_bytes(sql_state_)
      .write_bytes(what())
      .payload;
}

OkPacket OkPacket::parse(std::string_view payload) {
  PayloadReader reader(payload);
  if (reader.read_integer(1) == 0) {
    return {reader.read_lenenc_integer(), reader.read_lenenc_integer(),
            reader.read_fixed_integer<uint16_t>(), reader.read_fixed_integer<uint16_t>(),
            std::string(reader.get_remaining_bytes().empty()
                            ? ""
                            : reader.read_bytes(reader.read_lenenc_integer()))};
  }
  const auto warning_count = reader.read_fixed_integer<uint16_t>();
  return {.status_flags = reader.read_fixed_integer<uint16_t>(), .warning_count = warning_count};
}

std::string OkPacket::to_payload() const {
  PayloadWriter writer;
  writer.write_integer(0, 1)
      .write_lenenc_integer(affected_rows)
      .write_lenenc_integer(insert_id)
      .write_integer(status_flags, 2)
      .write_integer(warning_count, 2);
  return info.empty() ? writer.payload : writer.write_lenenc_string(info).payload;
}

std::string OkPacket::to_eof_payload() const {
  return PayloadWriter()
      .write_integer(0xfe, 1)
      .write_integer(warning_count, 2)
      .write_integer(status_flags, 2)
      .payload;
}

bool is_error_packet(std::string_view payload) { return payload.starts_with('\xff'); }

bool is_eof_packet(std::string_view payload) {
  return payload.size() < 9 && payload.starts_with('\xfe');
}

bool is_integer(FieldType type) {
  return get_fixed_size(type) != 0 && type != FieldType::kFloat && type != FieldType::kDouble;
}

bool is_blob(FieldType type) { return type >= FieldType::kTinyBlob && type <= FieldType::kBlob; }

Field Field::parse(std::string_view payload) {
  PayloadReader reader(payload);
  Field field;
  reader.read_lenenc_string();
  for (std::string* name_field :
       {&field.database, &field.table, &field.original_table, &field.name, &field.original_name}) {
    *name_field = reader.read_lenenc_string();
  }
  reader.read_lenenc_integer();
  field.charset = reader.read_fixed_integer<uint16_t>();
  field.length = reader.read_fixed_integer<uint32_t>();
  field.type = reader.read_fixed_integer<FieldType>();
  field.flags = reader.read_fixed_integer<uint16_t>();
  field.decimals = reader.read_fixed_integer<uint8_t>();
  return field;
}

std::string Field::to_payload() const {
  PayloadWriter writer;
  writer.payload.reserve(96);
  writer.write_lenenc_string("def")
      .write_lenenc_string(database)
      .write_lenenc_string(table)
      .write_lenenc_string(original_table)
      .write_lenenc_string(name);
  writer.write_lenenc_string(original_name)
      .write_lenenc_integer(12)
      .write_integer(charset, 2)
      .write_integer(length, 4);
  writer.write_integer(static_cast<uint8_t>(type), 1)
      .write_integer(flags, 2)
      .write_integer(decimals, 1)
      .write_integer(0, 2);
  return std::move(writer.payload);
}

void Field::copy_names_from(const Field& other) {
  database = other.database;
  table = other.table;
  original_table = other.original_table;
  name = other.name;
  original_name = other.original_name;
}

std::string_view read_binary_value(PayloadReader& reader, FieldType type) {
  const size_t size = get_fixed_size(type);
  return size == 0 ? reader.read_lenenc_string() : reader.read_bytes(size);
}

std::string format_binary_value(std::string_view value, FieldType type, bool is_unsigned) {
  if (type == FieldType::kDate || type == FieldType::kTime || type == FieldType::kDateTime ||
      type == FieldType::kTimestamp) {
    return format_temporal_value(value, type);
  }
  const size_t size = get_fixed_size(type);
  if (size == 0) return std::string(value);
  const uint64_t bits = PayloadReader(value).read_integer(size);
  if (type == FieldType::kDouble) return std::format("{}", std::bit_cast<double>(bits));
  if (type == FieldType::kFloat) {
    return std::format("{}", double{std::bit_cast<float>(static_cast<uint32_t>(bits))});
  }
  const size_t unused_bit_count = 64 - 8 * size;
  return is_unsigned
             ? std::to_string(bits)
             : std::to_string(static_cast<int64_t>(bits << unused_bit_count) >> unused_bit_count);
}

void split_row(std::string_view row, std::span<const Field> fields, RowEncoding encoding,
               std::vector<Cell>& cells) {
  cells.resize(fields.size());
  PayloadReader reader(row);
  if (encoding == RowEncoding::kText) {
    for (Cell& cell : cells) {
      cell = reader.get_remaining_bytes().starts_with('\xfb') ? (reader.read_bytes(1), Cell())
                                                              : reader.read_lenenc_string();
    }
    return;
  }
  const std::string_view null_bitmap =
      reader.read_bytes(1 + get_null_bitmap_size(fields.size())).substr(1);
  for (size_t i = 0; i < fields.size(); ++i) {
    const bool is_null = (null_bitmap[(i + 2) / 8] >> (i + 2) % 8 & 1) != 0;
    cells[i] = is_null ? Cell() : read_binary_value(reader, fields[i].type);
  }
}

std::string_view truncate_row(std::string_view row, std::span<const Cell> cells,
                              size_t column_count, RowEncoding encoding, std::string& buffer) {
  if (column_count == cells.size()) return row;
  // The number of columns up to and including the last non-NULL one.
  size_t non_null_prefix_count = column_count;
  while (non_null_prefix_count > 0 && !cells[non_null_prefix_count - 1]) --non_null_prefix_count;
  const size_t end_offset =
      non_null_prefix_count == 0 ? 0 : cells[non_null_prefix_count - 1]->end() - row.begin();
  if (encoding == RowEncoding::kText)
    return row.substr(0, end_offset + column_count - non_null_prefix_count);

  buffer = row.substr(0, 1 + get_null_bitmap_size(column_count));
  buffer.back() = static_cast<char>(buffer.back() & ((2 << (column_count + 1) % 8) - 1));
  if (non_null_prefix_count > 0)
    buffer += row.substr(0, end_offset).substr(1 + get_null_bitmap_size(cells.size()));
  return buffer;
}

std::string widen_row(std::string_view row, std::span<const Field> source_fields,
                      std::span<const Field> target_fields) {
  std::vector<Cell> cells;
  split_row(row, source_fields, RowEncoding::kBinary, cells);
  PayloadWriter writer{std::string(row.substr(0, 1 + get_null_bitmap_size(source_fields.size())))};
  for (size_t i = 0; i < cells.size(); ++i) {
    if (!cells[i]) continue;
    if (get_fixed_size(target_fields[i].type) == 0) {
      writer.write_lenenc_string(*cells[i]);
      continue;
    }
    const bool is_negative =
        (source_fields[i].flags & Field::kUnsigned) == 0 && (cells[i]->back() & 0x80) != 0;
    writer.write_bytes(*cells[i]).write_integer(
        is_negative ? ~uint64_t{0} : 0, get_fixed_size(target_fields[i].type) - cells[i]->size());
  }
  return writer.payload;
}

std::string encode_text_row(const std::vector<std::string>& values) {
  PayloadWriter writer;
  for (const std::string& value : values) writer.write_lenenc_string(value);
  return writer.payload;
}

}  // namespace shunt::router

#pragma once

#include <span>

#include "router/protocol/packet.h"

// The packets of MySQL's command phase. The parse functions throw ProtocolError.
namespace shunt::router {

enum class Command : uint8_t {
  kQuit = 1,
  kInitDb = 2,
  kQuery = 3,
  kFieldList = 4,
  kStatistics = 9,
  kPing = 14,
  kChangeUser = 17,
  kPrepare = 22,
  kExecute = 23,
  kLongData = 24,
  kClose = 25,
  kReset = 26,
  kSetOption = 27,
  kResetConnection = 31,
};

// These are MySQL's SERVER_STATUS_* flags.
constexpr uint16_t kInTransaction = 1;
constexpr uint16_t kAutocommit = 2;
constexpr uint16_t kMoreResults = 8;
constexpr uint16_t kNoBackslashEscapes = 0x200;

// An error packet, received from a server or sent to a client. The session remains usable.
class SqlError : public Error {
 public:
  SqlError(uint16_t code, std::string_view sql_state, std::string_view message)
      : Error("{}", message), code_(code), sql_state_(sql_state) {}
  static SqlError parse(std::string_view payload);

  uint16_t get_code() const { return code_; }
  const std::string& get_sql_state() const { return sql_state_; }
  std::string to_payload() const;

 private:
  uint16_t code_;
  std::string sql_state_;
};

// The packet that ends a successful response.
struct OkPacket {
  uint64_t affected_rows = 0;
  uint64_t insert_id = 0;
  uint16_t status_flags = 0;
  uint16_t warning_count = 0;
  std::string info;

  // Accepts an OK packet or the EOF packet after rows.
  static OkPacket parse(std::string_view payload);
  std::string to_payload() const;
  std::string to_eof_payload() const;
};

bool is_error_packet(std::string_view payload);
bool is_eof_packet(std::string_view payload);

enum class FieldType : uint8_t {
  kLegacyDecimal = 0,
  kTiny = 1,
  kShort = 2,
  kLong = 3,
  kFloat = 4,
  kDouble = 5,
  kNull = 6,
  kTimestamp = 7,
  kLongLong = 8,
  kInt24 = 9,
  kDate = 10,
  kTime = 11,
  kDateTime = 12,
  kYear = 13,
  kVarChar = 15,
  kBit = 16,
  kDecimal = 246,
  kTinyBlob = 249,
  kBlob = 252,
  kVarString = 253,
  kString = 254,
};

bool is_integer(FieldType type);
bool is_blob(FieldType type);

// The definition of one column of a result set.
struct Field {
  static constexpr uint16_t kUnsigned = 32;
  static constexpr uint16_t kZeroFill = 64;
  static constexpr uint16_t kEnumOrSet = 256 | 2048;
  // `decimals` at or above this means no fixed scale.
  static constexpr uint8_t kNotFixedDecimals = 31;

  std::string database;
  std::string table;
  std::string original_table;
  std::string name;
  std::string original_name;
  uint16_t charset = 45;
  uint32_t length = 1024;
  FieldType type = FieldType::kVarString;
  uint16_t flags = 0;
  uint8_t decimals = 0;

  static Field parse(std::string_view payload);
  std::string to_payload() const;
  void copy_names_from(const Field& other);
};

// COM_QUERY returns text rows, and COM_STMT_EXECUTE returns binary rows.
enum class RowEncoding { kText, kBinary };

using Cell = std::optional<std::string_view>;

// Reads one binary-encoded value of `type` from `reader`, and returns it without its length prefix.
std::string_view read_binary_value(PayloadReader& reader, FieldType type);
// Formats a binary-encoded `value` as the text protocol would, except that a time always has six
// fractional digits.
std::string format_binary_value(std::string_view value, FieldType type, bool is_unsigned);

void split_row(std::string_view row, std::span<const Field> fields, RowEncoding encoding,
               std::vector<Cell>& cells);
// Returns `row` with only its first `column_count` columns. `cells` is the output of split_row()
// for `row`. The result points into either `row` or `buffer`.
std::string_view truncate_row(std::string_view row, std::span<const Cell> cells,
                              size_t column_count, RowEncoding encoding, std::string& buffer);
// Converts a binary `row` of `source_fields` by extending its integers to the widths of
// `target_fields`.
std::string widen_row(std::string_view row, std::span<const Field> source_fields,
                      std::span<const Field> target_fields);
std::string encode_text_row(const std::vector<std::string>& values);

}  // namespace shunt::router

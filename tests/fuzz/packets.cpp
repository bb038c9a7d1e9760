// Fuzzes the MySQL packet parsers. The input is a stream of packets, and the first byte of each
// payload selects the parser for the remaining bytes.

#include <cstring>

#include "invariant.h"
#include "router/protocol/handshake.h"
#include "router/protocol/statement_parameters.h"

namespace {

using namespace shunt;
using namespace shunt::router;

// A Stream that returns the fuzzer's input in reads of at most 61 bytes.
class FakeStream : public Stream {
 public:
  explicit FakeStream(std::string_view bytes) : remaining_bytes_(bytes) {}

  size_t read(char* buffer, size_t max_bytes) override {
    if (remaining_bytes_.empty()) throw RetryableError("end of the fuzzer input");
    const size_t byte_count =
        remaining_bytes_.copy(buffer, std::min(max_bytes, 1 + remaining_bytes_.size() % 61));
    remaining_bytes_.remove_prefix(byte_count);
    return byte_count;
  }
  void write(std::string_view) override {}

 private:
  std::string_view remaining_bytes_;
};

void check_parameter_round_trip(StatementParameters& parameters, std::string_view body) {
  parameters.bind_values(body);
  StatementParameters decoded_parameters(parameters.size());
  decoded_parameters.bind_values(parameters.build_execute_body(1).substr(4));
  for (size_t i = 0; i < parameters.size(); ++i) {
    const mysql::SqlMode quoting{.has_backslash_escapes = body.size() % 2 == 0};
    const std::string literal = parameters.to_sql_literal(i, quoting);
    check_invariant(literal == decoded_parameters.to_sql_literal(i, quoting),
                    "parameter values survive re-encoding for a shard");
    const auto tokens = tokenize(literal + " end", quoting);
    check_invariant(tokens[tokens.size() - 2].key == "end",
                    "a literal does not consume the following token");
    check_invariant(literal[0] != '\'' || tokens.size() == 3, "a string literal is a single token");
  }
}

void check_row_truncation(const std::vector<Field>& fields, std::string_view row,
                          RowEncoding encoding) {
  std::vector<Cell> cells;
  split_row(row, fields, encoding, cells);
  const size_t column_count = fields.size() / 2;
  std::string buffer;
  std::vector<Cell> truncated_cells;
  split_row(truncate_row(row, cells, column_count, encoding, buffer),
            std::span(fields).first(column_count), encoding, truncated_cells);
  check_invariant(std::equal(truncated_cells.begin(), truncated_cells.end(), cells.begin()),
                  "a truncated row keeps the values of its leading columns");
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FakeStream stream({reinterpret_cast<const char*>(data), size});
  PacketChannel channel(stream, 4096);
  StatementParameters parameters(3);
  std::vector<Field> fields(2);
  try {
    for (;;) {
      PayloadReader reader(channel.read_payload());
      const uint64_t parser_index = reader.read_integer(1) % 10;
      // The body gets its own allocation, so that AddressSanitizer detects a read past its end.
      const std::vector<char> body_copy(reader.get_remaining_bytes().begin(),
                                        reader.get_remaining_bytes().end());
      const std::string_view body(body_copy.data(), body_copy.size());
      if (parser_index == 0) HandshakeResponse::parse(body);
      if (parser_index == 1) HandshakeResponse().parse_change_user(body);
      if (parser_index == 2) ServerHandshake::parse(body);
      if (parser_index == 3) OkPacket::parse(body);
      if (parser_index == 4) SqlError::parse(body);
      if (parser_index == 5) fields.push_back(Field::parse(Field::parse(body).to_payload()));
      if (parser_index == 6) parameters.add_long_data(body, 1000);
      if (parser_index == 7) check_parameter_round_trip(parameters, body);
      if (parser_index >= 8)
        check_row_truncation(fields, body,
                             parser_index == 8 ? RowEncoding::kText : RowEncoding::kBinary);
    }
  } catch (const RetryableError&) {
    return 0;
  } catch (const PreconditionError& error) {
    check_invariant(std::strstr(error.what(), "not a number") != nullptr,
                    "only an invalid numeric parameter throws PreconditionError");
    return 0;
  }
}

#include "router/protocol/response_writer.h"

namespace shunt::router {

void ResponseWriter::write_field_definitions(std::span<const Field> fields) {
  for (const Field& field : fields) client_channel_.write_payload(field.to_payload());
  if (!fields.empty())
    client_channel_.write_payload(OkPacket{.status_flags = get_status_flags_()}.to_eof_payload());
}

void ResponseWriter::write_header(std::span<const Field> fields) {
  if (fields.empty()) return;
  if (header_check_) header_check_();
  has_rows_ = true;
  client_channel_.write_payload(PayloadWriter().write_lenenc_integer(fields.size()).payload);
  write_field_definitions(fields);
}

void ResponseWriter::write_ok(OkPacket ok_packet) {
  ok_packet.status_flags = get_status_flags_();
  client_channel_.write_payload(std::exchange(has_rows_, false) ? ok_packet.to_eof_payload()
                                                                : ok_packet.to_payload());
}

void ResponseWriter::write_error(const SqlError& error) {
  has_rows_ = false;
  client_channel_.write_payload(error.to_payload());
}

uint64_t ResponseWriter::relay_rows(BackendConnection& backend) {
  write_header(backend.read_header());
  uint64_t row_count = 0;
  for (; const auto row_payload = backend.read_row(); ++row_count) write_row(*row_payload);
  return row_count;
}

void ResponseWriter::write_table(const std::vector<std::string>& column_names,
                                 const std::vector<std::vector<std::string>>& rows) {
  std::vector<Field> fields;
  for (const std::string& column_name : column_names) fields.push_back({.name = column_name});
  write_header(fields);
  for (const auto& row_values : rows) write_row(encode_text_row(row_values));
}

void ResponseWriter::write_prepare_response(uint32_t statement_id,
                                            const PreparedStatementInfo& statement) {
  PayloadWriter writer;
  writer.write_integer(0, 1)
      .write_integer(statement_id, 4)
      .write_integer(statement.fields.size(), 2);
  client_channel_.write_payload(
      writer.write_integer(statement.parameters.size(), 2).write_integer(0, 3).payload);
  write_field_definitions(statement.parameters);
  write_field_definitions(statement.fields);
}

}  // namespace shunt::router

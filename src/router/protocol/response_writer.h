#pragma once

#include "router/protocol/backend_connection.h"

namespace shunt::router {

// Writes the response to a client's statement: write_header() and write_row() if it has a result
// set, and then write_ok(). write_error() may replace any of these calls and ends the response.
class ResponseWriter {
 public:
  // While this object exists, write_header() calls `header_check` before writing. The check may
  // throw.
  class ScopedHeaderCheck {
   public:
    ScopedHeaderCheck(ResponseWriter& response_writer, std::function<void()> header_check)
        : response_writer_(response_writer) {
      response_writer_.header_check_ = std::move(header_check);
    }
    ScopedHeaderCheck(const ScopedHeaderCheck&) = delete;
    ~ScopedHeaderCheck() { response_writer_.header_check_ = nullptr; }

   private:
    ResponseWriter& response_writer_;
  };

  // `get_status_flags` returns the client session's status, which is not that of any single shard.
  ResponseWriter(PacketChannel& client_channel, std::function<uint16_t()> get_status_flags)
      : client_channel_(client_channel), get_status_flags_(std::move(get_status_flags)) {}

  void write_header(std::span<const Field> fields);
  void write_row(std::string_view payload) { client_channel_.write_payload(payload); }
  void write_ok(OkPacket ok_packet = {});
  void write_error(const SqlError& error);

  // Forwards the columns and rows of the pending response on `backend`, and returns the row count.
  // The caller must then call write_ok().
  uint64_t relay_rows(BackendConnection& backend);
  void write_table(const std::vector<std::string>& column_names,
                   const std::vector<std::vector<std::string>>& rows);
  void write_prepare_response(uint32_t statement_id, const PreparedStatementInfo& statement);

  bool has_rows() const { return has_rows_; }

 private:
  void write_field_definitions(std::span<const Field> fields);

  PacketChannel& client_channel_;
  std::function<uint16_t()> get_status_flags_;
  std::function<void()> header_check_;
  bool has_rows_ = false;
};

}  // namespace shunt::router

#pragma once

#include "mysql/client/connection.h"
#include "router/protocol/handshake.h"
#include "router/protocol/statement_parameters.h"

namespace shunt::router {

struct PreparedStatementInfo {
  uint32_t id = 0;
  std::vector<Field> parameters;
  std::vector<Field> fields;
};

// One client's session on one backend server. Unlike mysql::Connection, it exposes row packets
// without decoding them, and separates sending from reading, so that one thread can have requests
// pending on several servers.
//
// An error packet from the server is thrown as SqlError. After any other exception, the connection
// is unusable.
class BackendConnection {
 public:
  struct Options {
    std::string display_name;  // It prefixes the error messages.
    mysql::Endpoint endpoint;
    TlsContext tls_context;
    uint32_t capabilities = 0;
    uint16_t collation = 0;
    milliseconds connect_timeout{};
    std::function<void()> wait_callback;  // It is passed to Socket::set_wait_callback().
  };

  explicit BackendConnection(const Options& options);
  BackendConnection(const BackendConnection&) = delete;
  ~BackendConnection();

  // Sends `command`. The caller reads the response with read_header(), and then with read_row() if
  // it has columns.
  void send_request(Command command, std::string_view body);
  // Sends `sql` and requests rows in `encoding`. No prepared statement remains on the server.
  void send_request(std::string_view sql, RowEncoding encoding);
  // Pipelines `statements`. Each of them has its own response.
  void send_request(std::initializer_list<std::string_view> statements);
  // Returns the columns of the next response, or an empty vector if it is an OK packet.
  std::vector<Field> read_header();
  // Returns the next row, or nullopt after the last. The view is valid until the next read.
  std::optional<std::string_view> read_row();
  // Returns the OK or EOF packet of the last response that was read completely.
  const OkPacket& get_last_ok_packet() const { return last_ok_packet_; }
  // Discards the rest of all pending responses, including their errors.
  void drain_responses();

  mysql::QueryResult execute(std::string_view sql);
  // Reads the complete response to a query that was already sent.
  mysql::QueryResult read_result();
  PreparedStatementInfo prepare_statement(std::string_view sql);
  void close_statement(uint32_t statement_id);
  // Sends COM_FIELD_LIST with `body`, and returns the response packets.
  std::vector<std::string> list_fields(std::string_view body);

  uint32_t get_connection_id() const { return connection_id_; }
  bool is_broken() const { return is_broken_; }
  bool is_closed_by_peer() const { return socket_.is_closed_by_peer(); }

 private:
  void authenticate(const Options& options);
  void buffer_command(Command command, std::string_view body);
  std::string_view read_packet();
  std::vector<Field> read_fields(size_t field_count);
  template <typename Operation>
  auto call_with_error_context(Operation operation);

  std::string display_name_;
  Socket socket_;
  PacketChannel channel_;
  uint32_t connection_id_ = 0;
  int pending_response_count_ = 0;  // The number of responses whose header has not been read.
  bool is_reading_rows_ = false;
  bool is_broken_ = false;
  OkPacket last_ok_packet_;
  std::string command_buffer_;
};

}  // namespace shunt::router

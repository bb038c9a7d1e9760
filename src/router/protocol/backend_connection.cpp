#include "router/protocol/backend_connection.h"

#include "base/units.h"

namespace shunt::router {
namespace {

FileDescriptor connect_socket(const BackendConnection::Options& options) try {
  return Socket::connect(options.endpoint.url, options.connect_timeout);
} catch (const RetryableError& error) {
  throw RetryableError("{}: {}", options.display_name, error.what());
}

}  // namespace

template <typename Operation>
auto BackendConnection::call_with_error_context(Operation operation) {
  if (is_broken_) throw RetryableError("{}: the connection was lost", display_name_);
  try {
    return operation();
  } catch (const RetryableError& error) {
    is_broken_ = true;
    throw RetryableError("{}: {}", display_name_, error.what());
  }
}

BackendConnection::BackendConnection(const Options& options)
    : display_name_(options.display_name),
      socket_(connect_socket(options)),
      channel_(socket_, kGiB) {
  socket_.set_wait_callback(options.wait_callback);
  socket_.set_deadline(Clock::now() + options.connect_timeout + std::chrono::seconds(10));
  call_with_error_context([&] { authenticate(options); });
  socket_.set_deadline(std::nullopt);
}

BackendConnection::~BackendConnection() {
  if (is_broken_ || pending_response_count_ > 0 || is_reading_rows_) return;
  try {
    send_request(Command::kQuit, "");
  } catch (const RetryableError&) {
    return;  // Without COM_QUIT, the server only logs an aborted connection.
  }
}

void BackendConnection::authenticate(const Options& options) {
  auto read_auth_packet = [&] {
    const std::string_view payload = channel_.read_payload();
    if (is_error_packet(payload)) throw SqlError::parse(payload);
    return payload;
  };
  const ServerHandshake handshake = ServerHandshake::parse(read_auth_packet());
  connection_id_ = handshake.connection_id;
  const Url& url = options.endpoint.url;
  HandshakeResponse handshake_response{
      .capabilities = kBasicCapabilities | options.capabilities,
      .collation = options.collation,
      .user = url.user,
      .database = options.endpoint.database,
      .auth_plugin =
          std::string(handshake.auth_plugin == kSha2Password ? kSha2Password : kNativePassword)};
  if (options.endpoint.tls) {
    if ((handshake.capabilities & kClientSsl) == 0)
      throw RetryableError("the server does not support TLS; enable TLS on the server");
    handshake_response.capabilities |= kClientSsl;
    channel_.write_payload(handshake_response.build_tls_request());
    channel_.flush();
    socket_.connect_tls(options.tls_context, url.host);
  }
  const std::string password = url.password.value_or("");
  std::string nonce = handshake.nonce;
  handshake_response.auth_response =
      compute_auth_response(password, handshake_response.auth_plugin, nonce);
  channel_.write_payload(handshake_response.to_payload());
  for (;;) {
    PayloadReader reader(read_auth_packet());
    const uint64_t packet_type = reader.read_integer(1);
    if (packet_type == 0) return;
    if (packet_type == 0xfe) {
      const std::string_view auth_plugin = reader.read_null_terminated();
      if (auth_plugin != kNativePassword && auth_plugin != kSha2Password) {
        throw RetryableError(
            "user {} uses the unsupported authentication plugin {}; use mysql_native_password or "
            "caching_sha2_password",
            url.user, auth_plugin);
      }
      nonce = reader.read_bytes(kNonceSize);
      channel_.write_payload(compute_auth_response(password, auth_plugin, nonce));
      // The password is not cached: full authentication follows.
    } else if (reader.get_remaining_bytes() == "\4") {
      channel_.write_payload(socket_.is_encrypted() ? password + '\0' : "\2");
    } else if (reader.get_remaining_bytes() != "\3") {
      channel_.write_payload(encrypt_password(password, nonce, reader.get_remaining_bytes()));
    }
  }
}

void BackendConnection::buffer_command(Command command, std::string_view body) {
  command_buffer_.assign(1, static_cast<char>(command)).append(body);
  channel_.reset_sequence_id();
  call_with_error_context([&] { channel_.write_payload(command_buffer_); });
  if (command_buffer_.size() > kMiB) std::string().swap(command_buffer_);
}

void BackendConnection::send_request(Command command, std::string_view body) {
  buffer_command(command, body);
  call_with_error_context([&] { channel_.flush(); });
  ++pending_response_count_;
}

void BackendConnection::send_request(std::initializer_list<std::string_view> statements) {
  for (std::string_view sql : statements) buffer_command(Command::kQuery, sql);
  call_with_error_context([&] { channel_.flush(); });
  pending_response_count_ += static_cast<int>(statements.size());
}

void BackendConnection::send_request(std::string_view sql, RowEncoding encoding) {
  if (encoding == RowEncoding::kText) return send_request(Command::kQuery, sql);
  const uint32_t statement_id = prepare_statement(sql).id;
  send_request(Command::kExecute, StatementParameters().build_execute_body(statement_id));
  close_statement(statement_id);
}

// COM_STMT_CLOSE has no response, so it stays buffered until the next command is sent.
void BackendConnection::close_statement(uint32_t statement_id) {
  buffer_command(Command::kClose, PayloadWriter().write_integer(statement_id, 4).payload);
}

std::string_view BackendConnection::read_packet() {
  const std::string_view payload = call_with_error_context([&] { return channel_.read_payload(); });
  if (!is_error_packet(payload)) return payload;
  is_reading_rows_ = false;
  const SqlError error = SqlError::parse(payload);
  // The server closes the session after these errors: shutdown (1053), KILL (1927), idle timeout
  // (4031) and a packet over max_allowed_packet (1153).
  const uint16_t error_code = error.get_code();
  is_broken_ = error_code == 1053 || error_code == 1927 || error_code == 4031 || error_code == 1153;
  if (is_broken_ && error_code != 1153) throw RetryableError("{}: {}", display_name_, error.what());
  throw SqlError(error);
}

std::vector<Field> BackendConnection::read_fields(size_t field_count) {
  std::vector<Field> field_definitions;
  while (field_definitions.size() < field_count)
    field_definitions.push_back(Field::parse(read_packet()));
  if (field_count > 0) read_packet();
  return field_definitions;
}

std::vector<Field> BackendConnection::read_header() {
  --pending_response_count_;
  const std::string_view first_packet = read_packet();
  if (first_packet.starts_with('\0')) {
    last_ok_packet_ = OkPacket::parse(first_packet);
    return {};
  }
  is_reading_rows_ = true;
  return read_fields(
      call_with_error_context([&] { return PayloadReader(first_packet).read_lenenc_integer(); }));
}

std::optional<std::string_view> BackendConnection::read_row() {
  if (!is_reading_rows_) return std::nullopt;
  const std::string_view payload = read_packet();
  if (!is_eof_packet(payload)) return payload;
  is_reading_rows_ = false;
  last_ok_packet_ = OkPacket::parse(payload);
  return std::nullopt;
}

void BackendConnection::drain_responses() {
  while (!is_broken_ && (is_reading_rows_ || pending_response_count_ > 0)) {
    try {
      if (!is_reading_rows_) read_header();
      while (read_row()) {
      }
    } catch (const Error&) {
      continue;  // The caller already has an error to report, and can check is_broken().
    }
  }
}

mysql::QueryResult BackendConnection::execute(std::string_view sql) {
  send_request(Command::kQuery, sql);
  return read_result();
}

mysql::QueryResult BackendConnection::read_result() {
  mysql::QueryResult query_result;
  const std::vector<Field> columns = read_header();
  for (const Field& field : columns) query_result.column_names.push_back(field.name);
  std::vector<Cell> cells;
  while (const auto row_payload = read_row()) {
    split_row(*row_payload, columns, RowEncoding::kText, cells);
    query_result.rows.emplace_back(cells.begin(), cells.end());
  }
  query_result.affected_row_count = last_ok_packet_.affected_rows;
  return query_result;
}

PreparedStatementInfo BackendConnection::prepare_statement(std::string_view sql) {
  buffer_command(Command::kPrepare, sql);
  PayloadReader reader(read_packet());
  reader.read_bytes(1);
  PreparedStatementInfo statement_info{reader.read_fixed_integer<uint32_t>()};
  const size_t column_count = reader.read_integer(2);
  statement_info.parameters = read_fields(reader.read_integer(2));
  statement_info.fields = read_fields(column_count);
  return statement_info;
}

std::vector<std::string> BackendConnection::list_fields(std::string_view body) {
  buffer_command(Command::kFieldList, body);
  std::vector<std::string> packets;
  while (!is_eof_packet(packets.emplace_back(read_packet()))) {
  }
  return packets;
}

}  // namespace shunt::router

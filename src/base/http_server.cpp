#include "base/http_server.h"

#include <httplib.h>
#include <poll.h>

#include <array>
#include <cstring>
#include <format>
#include <thread>

#include "base/error.h"
#include "base/file_descriptor.h"
#include "base/strings.h"
#include "base/wait.h"

namespace shunt {
namespace {

constexpr size_t kMaxHeaderBytes = 16 << 10;
constexpr std::chrono::seconds kRequestTimeout(5);
constexpr std::string_view kHeaderTerminator = "\r\n\r\n";

// Appends the next bytes from `socket_fd` to `received_bytes`. Returns false at end of stream or
// when `deadline` expires.
bool receive_bytes(int socket_fd, std::string& received_bytes, Clock::time_point deadline) {
  const auto remaining_ms =
      std::chrono::duration_cast<milliseconds>(deadline - Clock::now()).count();
  pollfd poll_request{socket_fd, POLLIN, 0};
  if (remaining_ms <= 0 || poll(&poll_request, 1, static_cast<int>(remaining_ms)) <= 0)
    return false;
  std::array<char, 4096> buffer{};
  const ssize_t byte_count = recv(socket_fd, buffer.data(), buffer.size(), 0);
  received_bytes.append(buffer.data(), std::max<ssize_t>(byte_count, 0));
  return byte_count > 0;
}

bool is_loopback_host_header(const std::string& host_header) {
  try {
    return is_loopback(Url::parse("http://" + host_header).host);
  } catch (const PreconditionError&) {
    return false;
  }
}

HttpServerRequest convert_request(const httplib::Request& request) {
  const std::string host = request.get_header_value("Host");
  const std::string origin = request.get_header_value("Origin");
  return {.method = request.method == "HEAD" ? "GET" : request.method,
          .path = request.path,
          .query_parameters = request.params,
          .authorization = request.get_header_value("Authorization"),
          .has_loopback_host = is_loopback_host_header(host),
          .is_cross_origin = (!origin.empty() && origin != "http://" + host) ||
                             request.get_header_value("Sec-Fetch-Site").ends_with("-site")};
}

}  // namespace

class HttpServer::Listener final : public httplib::Server {
 public:
  explicit Listener(HttpServer::Handler handler) {
    // Only SO_REUSEADDR is set. httplib's default, SO_REUSEPORT, would let a second server bind the
    // port.
    set_socket_options([](int socket) {
      const int option_value = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &option_value, sizeof option_value);
    });
    set_default_headers({{"Content-Security-Policy",
                          "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; "
                          "connect-src 'self'; base-uri 'none'; form-action 'none'; "
                          "frame-ancestors 'none'; require-trusted-types-for 'script'"},
                         {"Cross-Origin-Resource-Policy", "same-origin"},
                         {"X-Content-Type-Options", "nosniff"},
                         {"Cache-Control", "no-store"}});
    set_pre_routing_handler([handler = std::move(handler)](const auto& request, auto& response) {
      HttpServerResponse handler_response;
      try {
        handler_response = handler(convert_request(request));
      } catch (const std::exception& error) {
        handler_response = {.status_code = 500, .body = std::format("{}\n", error.what())};
      }
      response.status = handler_response.status_code;
      response.set_content(handler_response.body, handler_response.content_type);
      return HandlerResponse::Handled;
    });
  }

  std::jthread accept_thread;

 private:
  // This replaces httplib's request reader, which has no size limit or deadline, and which fails on
  // descriptors above FD_SETSIZE, as in a router with a thousand clients.
  bool process_and_close_socket(int socket_fd) override {
    const FileDescriptor socket(socket_fd);
    const auto deadline = Clock::now() + kRequestTimeout;
    std::string received_bytes;
    while (!received_bytes.contains(kHeaderTerminator) &&
           received_bytes.size() <= kMaxHeaderBytes) {
      if (!receive_bytes(socket_fd, received_bytes, deadline)) return false;
    }
    const size_t header_size = received_bytes.find(kHeaderTerminator);
    const std::string raw_response =
        header_size <= kMaxHeaderBytes
            ? process_raw_request(received_bytes.substr(0, header_size + kHeaderTerminator.size()))
            : "HTTP/1.1 431 Request Header Fields Too Large\r\nContent-Length: 0\r\n\r\n";
    send(socket_fd, raw_response.data(), raw_response.size(), MSG_NOSIGNAL);
    // The input is drained, because closing a socket with unread data resets the connection, which
    // can discard the response.
    shutdown(socket_fd, SHUT_WR);
    while (receive_bytes(socket_fd, received_bytes, deadline)) received_bytes.clear();
    return true;
  }

  std::string process_raw_request(const std::string& raw_request) {
    httplib::detail::BufferStream stream;
    stream.write(raw_request.data(), raw_request.size());
    bool is_connection_closed = false;
    process_request(stream, true, is_connection_closed, [](httplib::Request& request) {
      request.ranges.clear();
      // httplib's Brotli compression would take longer than sending the uncompressed response.
      request.headers.erase("Accept-Encoding");
    });
    return stream.get_buffer().substr(raw_request.size());
  }
};

HttpServer::HttpServer(Url address, Handler handler)
    : address_(std::move(address)), listener_(std::make_unique<Listener>(std::move(handler))) {
  errno = 0;
  const int port = address_.port == 0 ? listener_->bind_to_any_port(address_.host)
                   : listener_->bind_to_port(address_.host, address_.port) ? address_.port
                                                                           : -1;
  if (port < 0) {
    throw PreconditionError("cannot listen on {}: {}", address_.get_address(),
                            errno == EADDRINUSE || errno == EACCES
                                ? std::strerror(errno)
                                : "the host is not a local interface address");
  }
  address_.port = static_cast<uint16_t>(port);
  listener_->accept_thread = std::jthread([this] { listener_->listen_after_bind(); });
  // The constructor waits for the listener, because stop() has no effect until is_running() is
  // true.
  wait_until([&] { return listener_->is_running(); }, std::chrono::minutes(1));
}

HttpServer::~HttpServer() {
  listener_->stop();
  listener_->accept_thread.join();
}

Url parse_listen_address(const std::string& text) {
  const size_t colon_index = text.rfind(':');
  if (colon_index == std::string::npos || colon_index == 0 || colon_index + 1 == text.size() ||
      text.find_first_not_of("0123456789", colon_index + 1) != std::string::npos ||
      text.contains('/')) {
    throw PreconditionError("invalid listen address; expected HOST:PORT, such as 127.0.0.1:8470");
  }
  return Url::parse("http://" + (text.ends_with(":0") ? text.substr(0, colon_index) : text));
}

bool is_loopback(const std::string& host) {
  in_addr address{};
  return to_lowercase(host) == "localhost" || host == "::1" ||
         (inet_pton(AF_INET, host.c_str(), &address) == 1 && ntohl(address.s_addr) >> 24 == 127);
}

}  // namespace shunt

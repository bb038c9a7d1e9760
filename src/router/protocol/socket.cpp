#include "router/protocol/socket.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>

#include <array>
#include <system_error>

#include "base/error.h"

namespace shunt::router {
namespace {

constexpr milliseconds kIoPollInterval(500);
constexpr std::chrono::minutes kWriteStallTimeout(10);

std::string get_errno_message() { return std::generic_category().message(errno); }

std::string get_tls_error_message() {
  const unsigned long error_code = ERR_get_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(error_code))
    return std::generic_category().message(ERR_GET_REASON(error_code));
  const char* error_message = ERR_reason_error_string(error_code);
  return error_message != nullptr ? error_message : "the connection was closed";
}

template <typename Value>
void set_option(const FileDescriptor& socket, int level, int option, Value value) {
  setsockopt(socket.get(), level, option, &value, sizeof value);
}

void set_timeouts(const FileDescriptor& socket, milliseconds timeout) {
  for (int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    set_option(socket, SOL_SOCKET, option,
               timeval{timeout.count() / 1000, timeout.count() % 1000 * 1000});
  }
}

// Resolves the host of `url`, and returns a socket for the first address for which `set_up_socket`
// returns true.
template <typename SetUpFunction>
FileDescriptor open_socket(const Url& url, SetUpFunction set_up_socket) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first_address = nullptr;
  const int error =
      getaddrinfo(url.host.c_str(), std::to_string(url.port).c_str(), &hints, &first_address);
  if (error != 0) throw RetryableError("{}", gai_strerror(error));
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> addresses(first_address, freeaddrinfo);
  std::string error_message;
  for (const addrinfo* address_info = first_address; address_info != nullptr;
       address_info = address_info->ai_next) {
    FileDescriptor socket(::socket(address_info->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (socket.get() >= 0 && set_up_socket(socket, *address_info)) return socket;
    error_message = errno == EINPROGRESS ? "the connection attempt timed out" : get_errno_message();
  }
  throw RetryableError("{}", error_message);
}

TlsContext create_tls_context() {
  TlsContext context(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  SSL_CTX_set_read_ahead(context.get(), 1);
  return context;
}

}  // namespace

TlsContext create_server_tls_context(const std::string& certificate_file,
                                     const std::string& key_file) {
  TlsContext context = create_tls_context();
  if (SSL_CTX_use_certificate_chain_file(context.get(), certificate_file.c_str()) != 1) {
    throw PreconditionError("cannot load the TLS certificate {}: {}", certificate_file,
                            get_tls_error_message());
  }
  if (SSL_CTX_use_PrivateKey_file(context.get(), key_file.c_str(), SSL_FILETYPE_PEM) != 1) {
    throw PreconditionError("cannot load the TLS private key {}: {}", key_file,
                            get_tls_error_message());
  }
  return context;
}

TlsContext create_client_tls_context(const TlsOptions& tls_options) {
  TlsContext context = create_tls_context();
  SSL_CTX_set_verify(context.get(),
                     tls_options.verify_certificate ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, nullptr);
  if (tls_options.ca_file.empty()) {
    SSL_CTX_set_default_verify_paths(context.get());
  } else if (SSL_CTX_load_verify_file(context.get(), tls_options.ca_file.c_str()) != 1) {
    throw PreconditionError("cannot load the CA certificate {}: {}", tls_options.ca_file,
                            get_tls_error_message());
  }
  return context;
}

Socket::Socket(FileDescriptor descriptor) : descriptor_(std::move(descriptor)) {
  set_option(descriptor_, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(descriptor_, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(descriptor_, IPPROTO_TCP, TCP_KEEPIDLE, 30);
  set_option(descriptor_, IPPROTO_TCP, TCP_KEEPINTVL, 5);
  set_timeouts(descriptor_, kIoPollInterval);
}

FileDescriptor Socket::connect(const Url& node, milliseconds timeout) {
  return open_socket(node, [&](const FileDescriptor& socket, const addrinfo& address) {
    set_timeouts(socket, timeout);
    return ::connect(socket.get(), address.ai_addr, address.ai_addrlen) == 0;
  });
}

template <typename IoOperation>
size_t Socket::retry_io(IoOperation io_operation, milliseconds stall_timeout) {
  for (int64_t attempt_count = 0;; ++attempt_count) {
    if (attempt_count > stall_timeout / kIoPollInterval) {
      throw RetryableError("write timed out: the peer has read no data for {} s",
                           stall_timeout / std::chrono::seconds(1));
    }
    if (deadline_ && Clock::now() > *deadline_)
      throw RetryableError("timed out waiting for the peer to respond");
    const auto result = io_operation();
    if (result > 0) return result;
    if (tls_session_) {
      const int error = SSL_get_error(tls_session_.get(), static_cast<int>(result));
      if (error != SSL_ERROR_WANT_READ && error != SSL_ERROR_WANT_WRITE) {
        throw RetryableError("TLS error: {}", get_tls_error_message());
      }
    } else if (result == 0 || (errno != EAGAIN && errno != EINTR)) {
      throw RetryableError("{}", result == 0 ? "the connection was closed" : get_errno_message());
    }
    if (wait_callback_) wait_callback_();
  }
}

size_t Socket::read(char* buffer, size_t max_bytes) {
  return retry_io([&] {
    return tls_session_ ? SSL_read(tls_session_.get(), buffer, static_cast<int>(max_bytes))
                        : recv(descriptor_.get(), buffer, max_bytes, 0);
  });
}

void Socket::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const size_t size = std::min<size_t>(bytes.size(), 1 << 30);
    bytes.remove_prefix(retry_io(
        [&] {
          return tls_session_ ? SSL_write(tls_session_.get(), bytes.data(), static_cast<int>(size))
                              : send(descriptor_.get(), bytes.data(), size, MSG_NOSIGNAL);
        },
        kWriteStallTimeout));
  }
}

void Socket::create_tls_session(const TlsContext& context) {
  tls_session_.reset(SSL_new(context.get()), SSL_free);
  SSL_set_fd(tls_session_.get(), descriptor_.get());
}

void Socket::accept_tls(const TlsContext& context) {
  create_tls_session(context);
  retry_io([&] { return SSL_accept(tls_session_.get()); });
}

void Socket::connect_tls(const TlsContext& context, const std::string& host) {
  create_tls_session(context);
  SSL_set1_host(tls_session_.get(), host.c_str());
  retry_io([&] { return SSL_connect(tls_session_.get()); });
}

bool Socket::is_loopback_peer() const {
  sockaddr_storage peer_address{};
  socklen_t size = sizeof peer_address;
  auto* address = reinterpret_cast<sockaddr*>(&peer_address);
  std::array<char, NI_MAXHOST> host{};
  getpeername(descriptor_.get(), address, &size);
  getnameinfo(address, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  const std::string_view peer_host = host.data();
  return peer_host == "::1" || peer_host.starts_with("127.") ||
         peer_host.starts_with("::ffff:127.");
}

bool Socket::is_closed_by_peer() const {
  pollfd poll_descriptor{descriptor_.get(), POLLRDHUP};
  return poll(&poll_descriptor, 1, 0) > 0;
}

void Socket::interrupt() const { shutdown(descriptor_.get(), SHUT_RDWR); }

Listener::Listener(const Url& address) try
    : descriptor_(
          open_socket(address, [](const FileDescriptor& socket, const addrinfo& local_address) {
            set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
            set_timeouts(socket, kIoPollInterval / 5);
            return bind(socket.get(), local_address.ai_addr, local_address.ai_addrlen) == 0 &&
                   listen(socket.get(), SOMAXCONN) == 0;
          })) {
} catch (const RetryableError& error) {
  throw PreconditionError("cannot listen on {}: {}", address.get_address(), error.what());
}

std::optional<FileDescriptor> Listener::accept() {
  FileDescriptor client(accept4(descriptor_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (client.get() >= 0) return client;
  if (errno == EMFILE || errno == ENFILE) sleep_for(kIoPollInterval / 5);
  return std::nullopt;
}

}  // namespace shunt::router

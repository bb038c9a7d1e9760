#pragma once

#include <memory>

#include "base/file_descriptor.h"
#include "base/http_client.h"
#include "base/url.h"
#include "base/wait.h"

struct ssl_st;
struct ssl_ctx_st;

namespace shunt::router {

using TlsContext = std::shared_ptr<ssl_ctx_st>;
// These create the contexts for accepting clients and for connecting to shards. They throw
// PreconditionError if a certificate or key file cannot be loaded.
TlsContext create_server_tls_context(const std::string& certificate_file,
                                     const std::string& key_file);
TlsContext create_client_tls_context(const TlsOptions& tls_options);

// The byte stream under a PacketChannel. I/O errors are thrown as RetryableError.
class Stream {
 public:
  virtual ~Stream() = default;
  // Reads from 1 to `max_bytes` bytes into `buffer`, and returns the number read.
  virtual size_t read(char* buffer, size_t max_bytes) = 0;
  virtual void write(std::string_view bytes) = 0;
};

// A blocking TCP connection with optional TLS. Only interrupt() is thread-safe.
class Socket : public Stream {
 public:
  explicit Socket(FileDescriptor descriptor);
  static FileDescriptor connect(const Url& node, milliseconds timeout);

  size_t read(char* buffer, size_t max_bytes) override;
  void write(std::string_view bytes) override;

  // `wait_callback` is called every 500 ms while I/O is blocked, and may throw to abort the wait.
  void set_wait_callback(std::function<void()> wait_callback) {
    wait_callback_ = std::move(wait_callback);
  }
  void set_deadline(std::optional<Clock::time_point> deadline) { deadline_ = deadline; }
  void accept_tls(const TlsContext& context);
  void connect_tls(const TlsContext& context, const std::string& host);

  bool is_encrypted() const { return tls_session_ != nullptr; }
  bool is_loopback_peer() const;
  bool is_closed_by_peer() const;
  // Shuts the socket down, which aborts all blocked I/O on it. Thread-safe.
  void interrupt() const;

 private:
  // Repeats `io_operation`, a system or OpenSSL call, until it returns a positive result. Throws
  // RetryableError on an I/O error, at `deadline_` or after `stall_timeout`.
  template <typename IoOperation>
  size_t retry_io(IoOperation io_operation, milliseconds stall_timeout = milliseconds::max());
  void create_tls_session(const TlsContext& context);

  FileDescriptor descriptor_;
  std::shared_ptr<ssl_st> tls_session_;
  std::function<void()> wait_callback_;
  std::optional<Clock::time_point> deadline_;
};

class Listener {
 public:
  explicit Listener(const Url& address);  // Throws PreconditionError if it cannot bind `address`.

  // Returns the next client's socket, or nullopt if no client connects within 100 ms.
  std::optional<FileDescriptor> accept();

 private:
  FileDescriptor descriptor_;
};

}  // namespace shunt::router

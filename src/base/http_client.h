#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/url.h"

namespace shunt {

struct TlsOptions {
  std::string ca_file;  // If empty, the system's CA certificates are used.
  bool verify_certificate = true;
};

struct HttpRequest {
  std::string target;  // The percent-encoded path and query string.
  std::string_view body;
  // A timeout of 0 waits for as long as the peer acknowledges TCP keep-alive probes.
  std::chrono::milliseconds timeout{0};
  std::stop_token stop_token;
  // libcurl silently resends a request if a reused connection closes without a response. If
  // `is_idempotent` is false, the request uses a new connection, so it is sent at most once.
  bool is_idempotent = false;
  std::string method = "POST";
  std::vector<std::string> headers = {"Content-Type: text/plain"};
  size_t max_response_bytes = SIZE_MAX;
};

// The response body exceeds HttpRequest::max_response_bytes.
class ResponseTooLargeError : public RetryableError {
  using RetryableError::RetryableError;
};

struct HttpResponse {
  long status_code = 0;
  std::string body;
};

// An HTTP client for one server. It sends the credentials in `url` as basic authentication.
// Thread-safe.
class HttpClient {
 public:
  HttpClient(Url url, TlsOptions tls_options)
      : url_(std::move(url)), tls_options_(std::move(tls_options)) {}

  // Sends `request` and returns the response, whatever its status code. Throws RetryableError if no
  // complete response arrives, PreconditionError if certificate verification fails, and
  // CancelledError if `request.stop_token` is triggered.
  HttpResponse send_request(const HttpRequest& request) const;

  const Url& get_url() const { return url_; }

 private:
  using CurlHandle = std::unique_ptr<void, void (*)(void*)>;
  CurlHandle acquire_multi_handle() const;

  Url url_;
  TlsOptions tls_options_;
  mutable std::mutex mutex_;
  mutable std::vector<CurlHandle> idle_handles_;
};

}  // namespace shunt

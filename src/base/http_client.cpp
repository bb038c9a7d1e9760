#include "base/http_client.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <format>

#include "base/error.h"

namespace shunt {
namespace {

struct ResponseBuffer {
  std::string& body;
  size_t max_bytes;
  CURL* easy_handle;
};

size_t append_response_body(char* data, size_t item_size, size_t item_count, void* user_data) {
  constexpr size_t kPaddingBytes = 128;  // A SIMD parser may read past the end of the body.
  constexpr curl_off_t kMaxReservedBytes = 128 << 20;
  auto [body, max_bytes, easy_handle] = *static_cast<ResponseBuffer*>(user_data);
  curl_off_t content_length = 0;
  curl_easy_getinfo(easy_handle, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &content_length);
  size_t expected_bytes = std::clamp<curl_off_t>(content_length, 0, kMaxReservedBytes);
  if (std::max(expected_bytes, body.size() + item_size * item_count) > max_bytes) return 0;
  if (body.empty()) body.reserve(expected_bytes + kPaddingBytes);
  body.append(data, item_size * item_count);
  return item_size * item_count;
}

// Runs the transfer of `easy_handle` on `multi_handle`, which owns the connection cache. A request
// on `stop_token` interrupts the transfer immediately.
CURLcode perform_transfer(CURLM* multi_handle, CURL* easy_handle,
                          const std::stop_token& stop_token) {
  std::stop_callback wakeup_callback(stop_token,
                                     [multi_handle] { curl_multi_wakeup(multi_handle); });
  curl_multi_add_handle(multi_handle, easy_handle);
  int running_count = 1;
  while (!stop_token.stop_requested() &&
         curl_multi_perform(multi_handle, &running_count) == CURLM_OK && running_count > 0) {
    curl_multi_poll(multi_handle, nullptr, 0, 1000, nullptr);
  }
  int queued_message_count = 0;
  const CURLMsg* message = curl_multi_info_read(multi_handle, &queued_message_count);
  CURLcode result_code = message != nullptr ? message->data.result : CURLE_ABORTED_BY_CALLBACK;
  curl_multi_remove_handle(multi_handle, easy_handle);
  return result_code;
}

}  // namespace

HttpClient::CurlHandle HttpClient::acquire_multi_handle() const {
  std::lock_guard lock(mutex_);
  if (idle_handles_.empty())
    return {curl_multi_init(), [](void* multi_handle) { curl_multi_cleanup(multi_handle); }};
  CurlHandle handle = std::move(idle_handles_.back());
  idle_handles_.pop_back();
  return handle;
}

HttpResponse HttpClient::send_request(const HttpRequest& request) const {
  HttpResponse response;
  std::array<char, CURL_ERROR_SIZE> error_buffer{};
  std::string request_url =
      std::format("{}://{}{}", url_.scheme, url_.get_address(), request.target);
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
      curl_slist_append(nullptr, "Expect:"), curl_slist_free_all);
  for (const std::string& header : request.headers) {
    curl_slist_append(headers.get(), header.c_str());
  }
  CurlHandle multi_handle = acquire_multi_handle();
  CurlHandle easy_handle(curl_easy_init(), curl_easy_cleanup);
  auto set_option = [&](CURLoption option, auto value) {
    curl_easy_setopt(easy_handle.get(), option, value);
  };

  set_option(CURLOPT_URL, request_url.c_str());
  set_option(CURLOPT_HTTPHEADER, headers.get());
  set_option(CURLOPT_USERAGENT, "shunt");
  set_option(CURLOPT_CUSTOMREQUEST, request.method.c_str());
  if (request.method != "GET" || !request.body.empty()) {
    set_option(CURLOPT_POSTFIELDS, request.body.empty() ? "" : request.body.data());
    set_option(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body.size()));
  }
  set_option(CURLOPT_PATH_AS_IS, 1L);
  set_option(CURLOPT_BUFFERSIZE, 256L << 10);
  set_option(CURLOPT_UPLOAD_BUFFERSIZE, 256L << 10);
  if (!url_.user.empty()) {
    set_option(CURLOPT_USERNAME, url_.user.c_str());
    set_option(CURLOPT_PASSWORD, url_.password ? url_.password->c_str() : "");
  }
  if (!tls_options_.ca_file.empty()) set_option(CURLOPT_CAINFO, tls_options_.ca_file.c_str());
  set_option(CURLOPT_SSL_VERIFYPEER, tls_options_.verify_certificate ? 1L : 0L);
  set_option(CURLOPT_SSL_VERIFYHOST, tls_options_.verify_certificate ? 2L : 0L);
  set_option(CURLOPT_FRESH_CONNECT, request.is_idempotent ? 0L : 1L);
  set_option(CURLOPT_FORBID_REUSE, request.is_idempotent ? 0L : 1L);
  set_option(CURLOPT_NOSIGNAL, 1L);
  set_option(CURLOPT_CONNECTTIMEOUT, 10L);
  set_option(CURLOPT_TIMEOUT_MS, static_cast<long>(request.timeout.count()));
  set_option(CURLOPT_TCP_KEEPALIVE, 1L);
  set_option(CURLOPT_TCP_KEEPIDLE, 15L);
  set_option(CURLOPT_TCP_KEEPINTVL, 5L);
  set_option(CURLOPT_WRITEFUNCTION, append_response_body);
  ResponseBuffer response_buffer{response.body, request.max_response_bytes, easy_handle.get()};
  set_option(CURLOPT_WRITEDATA, &response_buffer);
  set_option(CURLOPT_ERRORBUFFER, error_buffer.data());

  CURLcode result_code =
      perform_transfer(multi_handle.get(), easy_handle.get(), request.stop_token);
  curl_easy_getinfo(easy_handle.get(), CURLINFO_RESPONSE_CODE, &response.status_code);
  if (result_code == CURLE_OK) {
    std::lock_guard lock(mutex_);
    idle_handles_.push_back(std::move(multi_handle));
    return response;
  }
  if (request.stop_token.stop_requested()) throw CancelledError();
  if (result_code == CURLE_WRITE_ERROR) {
    throw ResponseTooLargeError("the response from {} exceeds the limit of {} bytes",
                                url_.get_address(), request.max_response_bytes);
  }
  const char* error_message =
      error_buffer[0] != '\0' ? error_buffer.data() : curl_easy_strerror(result_code);
  if (result_code == CURLE_PEER_FAILED_VERIFICATION || result_code == CURLE_SSL_CACERT_BADFILE) {
    throw PreconditionError(
        "TLS certificate verification failed for {}: {}; pass the CA certificate with --ca-file",
        url_.get_address(), error_message);
  }
  throw RetryableError("{} did not respond: {}", url_.get_address(), error_message);
}

}  // namespace shunt

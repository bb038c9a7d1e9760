#include "base/url.h"

#include <curl/curl.h>

#include <format>
#include <memory>

#include "base/error.h"
#include "base/strings.h"

namespace shunt {
namespace {

using CurlString = std::unique_ptr<char, decltype(&curl_free)>;

std::optional<std::string> get_url_part(CURLU* url, CURLUPart part,
                                        unsigned flags = CURLU_URLDECODE) {
  char* text = nullptr;
  if (curl_url_get(url, part, &text, flags) != CURLUE_OK) return std::nullopt;
  return CurlString(text, curl_free).get();
}

}  // namespace

Url Url::parse(const std::string& text) {
  std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url_handle(curl_url(), curl_url_cleanup);
  CURLU* url = url_handle.get();
  CURLUcode result_code = curl_url_set(url, CURLUPART_URL, text.c_str(), CURLU_NON_SUPPORT_SCHEME);
  std::string path = get_url_part(url, CURLUPART_PATH).value_or("");
  bool has_unexpected_part = get_url_part(url, CURLUPART_QUERY) ||
                             get_url_part(url, CURLUPART_FRAGMENT) || path.contains('@');
  if (result_code != CURLUE_OK || has_unexpected_part) {
    throw PreconditionError(
        "invalid URL ({}); expected scheme://user:password@host:port, with special characters in "
        "the "
        "password percent-encoded",
        has_unexpected_part    ? "unexpected '?', '#' or '/'"
        : text.contains("://") ? curl_url_strerror(result_code)
                               : "no scheme");
  }
  std::string host = get_url_part(url, CURLUPART_HOST, 0).value_or("");
  return {
      .scheme = get_url_part(url, CURLUPART_SCHEME, 0).value_or(""),
      .host = host.starts_with('[') ? host.substr(1, host.size() - 2) : host,
      .port = static_cast<uint16_t>(std::stoi(get_url_part(url, CURLUPART_PORT, 0).value_or("0"))),
      .user = get_url_part(url, CURLUPART_USER).value_or(""),
      .password = get_url_part(url, CURLUPART_PASSWORD),
      .path = path};
}

std::string Url::get_address() const {
  return std::format("{}:{}", host.contains(':') ? "[" + host + "]" : host, port);
}

std::string redact_password(std::string_view text) {
  size_t scheme_end = text.find("://");
  size_t at_sign_index = text.rfind('@');
  if (scheme_end == std::string_view::npos || at_sign_index == std::string_view::npos)
    return std::string(text);
  // A space before the scheme means that `text` is an SQL statement or a shell command, not a URL.
  if (text.substr(0, scheme_end).contains(' ')) return std::string(text);
  size_t colon_index = text.find(':', scheme_end + 1);
  if (colon_index > at_sign_index) return std::string(text);
  return std::string(text.substr(0, colon_index)).append(text.substr(at_sign_index));
}

std::string percent_encode(std::string_view text) {
  if (text.empty()) return {};
  return CurlString(curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())),
                    curl_free)
      .get();
}

}  // namespace shunt

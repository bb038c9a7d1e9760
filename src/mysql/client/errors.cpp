#include <algorithm>
#include <array>

#include "base/strings.h"
#include "mysql/client/connection.h"

namespace shunt::mysql {
namespace {

// The error codes for a lock wait timeout, a deadlock and a record changed since it was read,
// followed by TiDB's codes for write conflicts and schema changes.
constexpr std::array kConflictErrorCodes = {1205U, 1213U, 1020U, 8002U, 8005U, 8022U, 8028U, 9007U};
// The error codes for a full lock table, a full binary log cache, an interrupted query and
// statement timeouts, followed by TiDB's codes for its transaction size and memory limits.
constexpr std::array kLimitErrorCodes = {1206U, 1197U, 1317U, 1969U, 3024U, 8004U, 8175U};
// The error codes for too many connections, a server shutdown, a failed commit, read-only mode and
// a killed or idle session, followed by TiDB's codes for PD, TiKV and region timeouts.
constexpr std::array kUnavailableErrorCodes = {1040U, 1203U, 1053U, 1180U, 1290U, 1836U, 1927U,
                                               4031U, 9001U, 9002U, 9003U, 9004U, 9005U};
// The client library's error codes for a failed connect, an unknown host and a lost connection.
constexpr std::array kConnectionErrorCodes = {2002U, 2003U, 2005U, 2006U, 2013U, 2055U};
// The error codes for a full disk and a full table.
constexpr std::array kDiskFullErrorCodes = {1021U, 1114U};
// The error codes for failed file operations. Only the message contains the operating system error.
constexpr std::array kFileErrorCodes = {3U, 1004U, 1005U, 1026U, 1030U};
constexpr unsigned kTlsErrorCode = 2026;

}  // namespace

bool QueryError::is_access_denied() const {
  return std::ranges::contains(std::array{1044U, 1045U, 1142U, 1143U, 1227U}, error_code_);
}

void throw_mysql_error(unsigned error_code, const std::string& message) {
  if (std::ranges::contains(kConflictErrorCodes, error_code))
    throw TransactionConflictError("{}", message);
  if (std::ranges::contains(kLimitErrorCodes, error_code)) throw QueryLimitError("{}", message);
  // The client library reports both a rejected certificate and a broken TLS connection as
  // kTlsErrorCode, so only the message distinguishes them.
  bool is_tls_connection_broken = error_code == kTlsErrorCode && !message.contains("ertificate") &&
                                  !message.contains("SSL is required");
  bool is_disk_full =
      std::ranges::contains(kDiskFullErrorCodes, error_code) ||
      (std::ranges::contains(kFileErrorCodes, error_code) && message.contains("No space"));
  if (std::ranges::contains(kUnavailableErrorCodes, error_code) ||
      std::ranges::contains(kConnectionErrorCodes, error_code) || is_tls_connection_broken ||
      is_disk_full)
    throw RetryableError("{}", message);
  throw QueryError(error_code, message);
}

}  // namespace shunt::mysql

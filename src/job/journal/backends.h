#pragma once

#include <ranges>

#include "base/strings.h"
#include "base/url.h"
#include "job/journal/journal.h"

// This header declares the journal backends (SQLite and Redis) and the helpers that they share.
namespace shunt::job {

constexpr int64_t kJournalFormatVersion = 1;

std::unique_ptr<Journal> open_sqlite_journal(const std::string& path);
std::unique_ptr<Journal> open_redis_journal(const Url& url, const JournalOptions& options);

inline PreconditionError make_format_version_error(const std::string& journal_name,
                                                   const std::string& format_version) {
  return PreconditionError(
      "journal {} has format {}, but this version supports only format {}; upgrade shunt",
      journal_name, format_version, kJournalFormatVersion);
}
inline PreconditionError make_already_running_error(JobId job_id) {
  return PreconditionError(
      "another shunt process is already running this command as job {0}; see `shunt jobs show {0}`",
      job_id);
}
inline PreconditionError make_job_not_found_error(JobId job_id) {
  return PreconditionError("the journal has no job {}; see `shunt jobs list`", job_id);
}

// Encodes `arguments` for storage as one NUL-separated string.
inline std::string encode_arguments(const std::vector<std::string>& arguments) {
  return join_strings(arguments, {"\0", 1});
}
inline std::vector<std::string> decode_arguments(const std::string& encoded_arguments) {
  return split_string(encoded_arguments, '\0') | std::ranges::to<std::vector<std::string>>();
}

}  // namespace shunt::job

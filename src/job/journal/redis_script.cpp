#include "job/journal/redis_script.h"

#include <hiredis/hiredis.h>

#include <set>
#include <span>

#include "base/error.h"
#include "base/strings.h"

namespace shunt::job {

RedisScript::RedisScript(Url url, std::string script_source)
    : url_(std::move(url)),
      script_source_(std::move(script_source)),
      connection_(nullptr, redisFree) {
  if (url_.port == 0) url_.port = 6379;
}

std::vector<std::string> RedisScript::run_script(const std::vector<std::string>& arguments) {
  try {
    if (!connection_) connect();
    std::vector<std::string> command_arguments = {"EVALSHA", script_sha1_, "0"};
    command_arguments.append_range(arguments);
    return execute_command(command_arguments);
  } catch (const Error&) {
    connection_.reset();
    throw;
  }
}

void RedisScript::connect() {
  constexpr timeval kTimeout{.tv_sec = 5};
  connection_.reset(redisConnectWithTimeout(url_.host.c_str(), url_.port, kTimeout));
  if (!connection_) throw std::bad_alloc();
  if (connection_->err == 0) redisSetTimeout(connection_.get(), kTimeout);
  if (url_.password) {
    execute_command(url_.user.empty()
                        ? std::vector<std::string>{"AUTH", *url_.password}
                        : std::vector<std::string>{"AUTH", url_.user, *url_.password});
  }
  if (url_.path.size() > 1) execute_command({"SELECT", url_.path.substr(1)});
  script_sha1_ = execute_command({"SCRIPT", "LOAD", script_source_}).at(0);
}

std::vector<std::string> RedisScript::execute_command(
    const std::vector<std::string>& command_arguments) {
  std::vector<const char*> argument_pointers;
  std::vector<size_t> argument_sizes;
  for (const std::string& argument : command_arguments) {
    argument_pointers.push_back(argument.data());
    argument_sizes.push_back(argument.size());
  }
  std::unique_ptr<redisReply, void (*)(void*)> reply(
      static_cast<redisReply*>(redisCommandArgv(connection_.get(),
                                                static_cast<int>(command_arguments.size()),
                                                argument_pointers.data(), argument_sizes.data())),
      freeReplyObject);
  if (!reply)
    throw RetryableError("journal {} did not respond: {}", get_display_name(), connection_->errstr);
  if (reply->type == REDIS_REPLY_ERROR) {
    const std::set<std::string_view> retryable_codes = {"LOADING", "BUSY", "NOSCRIPT", "READONLY",
                                                        "MASTERDOWN"};
    std::string_view error_code = split_string(reply->str, ' ').front();
    if (retryable_codes.contains(error_code))
      throw RetryableError("journal {}: {}", get_display_name(), reply->str);
    // The server's error text is omitted, because it may quote the AUTH command with its password.
    if (command_arguments.front() == "AUTH" || error_code == "NOAUTH") {
      throw PreconditionError(
          "authentication to journal {} failed; set its password in the URL or in "
          "SHUNT_JOURNAL_PASSWORD",
          get_display_name());
    }
    throw NonRetryableError("journal {}: {}", get_display_name(), reply->str);
  }
  if (reply->type != REDIS_REPLY_ARRAY) return {std::string(reply->str, reply->str + reply->len)};
  std::vector<std::string> values;
  for (const redisReply* element : std::span(reply->element, reply->elements)) {
    values.emplace_back(element->str, element->str + element->len);
  }
  return values;
}

}  // namespace shunt::job

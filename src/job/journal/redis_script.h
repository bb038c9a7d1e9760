#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/url.h"

struct redisContext;

namespace shunt::job {

// A connection to Redis that runs one Lua script. Not thread-safe.
class RedisScript {
 public:
  RedisScript(Url url, std::string script_source);

  // Runs the script with `arguments`, connecting first if necessary. The script must return a list
  // of strings. Throws RetryableError if the server is unavailable, in which case the script may
  // have run; PreconditionError if authentication fails; and NonRetryableError for any other error.
  std::vector<std::string> run_script(const std::vector<std::string>& arguments);

  std::string get_display_name() const { return "redis://" + url_.get_address(); }

 private:
  void connect();
  std::vector<std::string> execute_command(const std::vector<std::string>& command_arguments);

  Url url_;
  std::string script_source_;
  std::string script_sha1_;
  std::unique_ptr<redisContext, void (*)(redisContext*)> connection_;
};

}  // namespace shunt::job

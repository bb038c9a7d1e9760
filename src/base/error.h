#pragma once

#include <format>
#include <stdexcept>
#include <utility>

namespace shunt {

// The base class of shunt's exceptions. The message states what failed, on which server, and what
// to do next. The subclass tells the caller whether a retry can succeed.
class Error : public std::runtime_error {
 public:
  template <typename... Args>
  explicit Error(std::format_string<Args...> format_string, Args&&... args)
      : std::runtime_error(std::format(format_string, std::forward<Args>(args)...)) {}
};

// The input is invalid, or the operation cannot be performed exactly. A retry fails the same way.
class PreconditionError : public Error {
  using Error::Error;
};

// The operation cannot continue without operator intervention. The job can be resumed afterwards.
class NonRetryableError : public Error {
  using Error::Error;
};

// A temporary failure, so a retry may succeed. The server may or may not have applied the request.
class RetryableError : public Error {
  using Error::Error;
};

// The operation was cancelled through its stop token, because the operator interrupted or aborted
// it.
class CancelledError : public Error {
 public:
  CancelledError() : Error("the operation was stopped by an interrupt or abort request") {}
};

// Returns whether the dynamic type of `error` is ErrorType or a class derived from it.
template <typename ErrorType>
bool is_instance(const std::exception& error) {
  return dynamic_cast<const ErrorType*>(&error) != nullptr;
}

}  // namespace shunt

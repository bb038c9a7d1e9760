#pragma once

#include <functional>
#include <string>

namespace shunt {

// Calls `action` and returns the message of the ErrorType that it throws. Exceptions of other types
// propagate.
template <typename ErrorType>
std::string get_exception_message(const std::function<void()>& action) {
  try {
    action();
  } catch (const ErrorType& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

}  // namespace shunt

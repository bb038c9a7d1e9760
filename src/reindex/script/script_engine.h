#pragma once

#include <memory>
#include <string>

#include "base/error.h"
#include "base/wait.h"

namespace shunt::reindex {

// An exception or timeout in a user script. Its message has the form "file:line: description".
class ScriptError : public Error {
  using Error::Error;
};

// A JavaScriptCore context with runtime.js loaded. Not thread-safe.
class ScriptEngine {
 public:
  // `timeout` is the maximum CPU time of one call to a user script.
  explicit ScriptEngine(milliseconds timeout);
  ScriptEngine(const ScriptEngine&) = delete;
  ScriptEngine& operator=(const ScriptEngine&) = delete;
  ~ScriptEngine();

  // Calls the runtime.js function `function_name` with `argument`. Throws ScriptError.
  std::string call_function(const char* function_name, const std::string& argument);

  // Returns the batch index of the document that mutateDocuments() most recently started to
  // process.
  size_t get_document_index() const;
  // Returns a SHA-256 digest of all files that scripts have loaded so far.
  std::string get_digest() const;

 private:
  struct Host;
  std::unique_ptr<Host> host_;
};

}  // namespace shunt::reindex

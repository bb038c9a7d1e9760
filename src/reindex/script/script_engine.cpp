#include "reindex/script/script_engine.h"

#include <JavaScriptCore/JavaScript.h>

#include <array>
#include <filesystem>
#include <format>
#include <print>
#include <set>

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "base/sha256.h"
#include "base/strings.h"
#include "base/units.h"

// JavaScriptCore exports these functions, but Debian does not ship their header,
// JSContextRefPrivate.h.
extern "C" {
void JSContextGroupSetExecutionTimeLimit(JSContextGroupRef, double seconds,
                                         bool (*should_terminate)(JSContextRef, void*), void*);
JSStringRef JSContextCreateBacktrace(JSContextRef, unsigned max_frames);
}

namespace shunt::reindex {
namespace {

constexpr std::array kRuntimeSources = {
#include "modules.js.inc"
    ,
#include "runtime.js.inc"
};

constexpr milliseconds kWatchdogInterval(250);

using JsString = std::unique_ptr<OpaqueJSString, decltype(&JSStringRelease)>;

JsString make_js_string(const char* text) {
  return {JSStringCreateWithUTF8CString(text), JSStringRelease};
}

std::string to_utf8(JSStringRef owned_string) {
  if (owned_string == nullptr) return {};
  const JsString string_guard(owned_string, JSStringRelease);
  const size_t buffer_size = JSStringGetMaximumUTF8CStringSize(owned_string);
  auto buffer = std::make_unique_for_overwrite<char[]>(buffer_size);
  JSStringGetUTF8CString(owned_string, buffer.get(), buffer_size);
  return buffer.get();
}

// Returns the first "file:line" of `stack_trace` outside node_modules, or `script_name` if there is
// none.
std::string find_script_location(std::string_view stack_trace, const std::string& script_name) {
  for (std::string_view frame : split_string(stack_trace, '\n')) {
    size_t path_start = std::min(frame.find("@/"), frame.find(" /"));
    if (path_start == std::string_view::npos || frame.contains("/node_modules/")) continue;
    auto location_parts = split_string(frame.substr(path_start + 1), ':');
    if (location_parts.size() > 1)
      return std::format("{}:{}", location_parts[0], location_parts[1]);
  }
  return script_name;
}

}  // namespace

struct ScriptEngine::Host {
  JSGlobalContextRef context = nullptr;
  milliseconds timeout;
  // Shared with runtime.js as `host.progress`: [0] counts script calls, and [1] is the index of the
  // current document.
  std::array<int32_t, 2> progress{};
  int32_t last_call_count = -1;
  milliseconds call_duration{};
  std::string timeout_stack_trace;
  std::set<std::string> file_digests;

  JSValueRef to_js_value(const std::string& text) const {
    return JSValueMakeString(context, make_js_string(text.c_str()).get());
  }
  std::string to_std_string(JSValueRef value) const {
    return to_utf8(JSValueToStringCopy(context, value, nullptr));
  }
  JSObjectRef get_property(JSObjectRef object, const char* name) const {
    return JSValueToObject(
        context, JSObjectGetProperty(context, object, make_js_string(name).get(), nullptr),
        nullptr);
  }
  void set_property(JSObjectRef object, const char* name, JSValueRef value) const {
    JSObjectSetProperty(context, object, make_js_string(name).get(), value, 0, nullptr);
  }
  JSValueRef call_runtime_function(const char* function_name, JSValueRef argument,
                                   JSValueRef* exception) const {
    JSObjectRef runtime = get_property(JSContextGetGlobalObject(context), "shunt");
    return JSObjectCallAsFunction(context, get_property(runtime, function_name), nullptr, 1,
                                  &argument, exception);
  }

  JSValueRef read_file(const JSValueRef* arguments, JSValueRef* /*exception*/) {
    const std::string path = to_std_string(arguments[0]);
    if (!std::filesystem::is_regular_file(path)) return JSValueMakeUndefined(context);
    const std::string content = read_text_file(path, 64 * kMiB);
    file_digests.insert(compute_sha256_hex(content));
    return to_js_value(content);
  }
  JSValueRef evaluate_script(const JSValueRef* arguments, JSValueRef* exception) {
    return JSEvaluateScript(context, make_js_string(to_std_string(arguments[0]).c_str()).get(),
                            nullptr, make_js_string(to_std_string(arguments[1]).c_str()).get(), 1,
                            exception);
  }
  JSValueRef log_message(const JSValueRef* arguments, JSValueRef* /*exception*/) {
    std::println(stderr, "{}", to_std_string(arguments[0]));
    return JSValueMakeUndefined(context);
  }

  template <auto Method>
  static JSValueRef call_native_method(JSContextRef context, JSObjectRef /*function*/,
                                       JSObjectRef self, size_t /*argument_count*/,
                                       const JSValueRef* arguments, JSValueRef* exception) {
    Host& host = *static_cast<Host*>(JSObjectGetPrivate(self));
    try {
      return (host.*Method)(arguments, exception);
    } catch (const std::exception& error) {
      JSValueRef message = host.to_js_value(error.what());
      *exception = JSObjectMakeError(context, 1, &message, nullptr);
      return nullptr;
    }
  }

  static bool check_timeout(JSContextRef context, void* user_data) {
    Host& host = *static_cast<Host*>(user_data);
    bool has_progressed = std::exchange(host.last_call_count, host.progress[0]) != host.progress[0];
    host.call_duration = has_progressed ? milliseconds(0) : host.call_duration + kWatchdogInterval;
    if (host.call_duration < host.timeout) {
      host.arm_watchdog();
      return false;
    }
    host.timeout_stack_trace = to_utf8(JSContextCreateBacktrace(context, 100)) + "\n";
    return true;
  }

  void arm_watchdog() {
    JSContextGroupSetExecutionTimeLimit(JSContextGetGroup(context),
                                        std::chrono::duration<double>(kWatchdogInterval).count(),
                                        check_timeout, this);
  }
};

ScriptEngine::ScriptEngine(milliseconds timeout)
    : host_(std::make_unique<Host>(Host{JSGlobalContextCreate(nullptr), timeout})) {
  static constexpr std::array<JSStaticFunction, 4> kHostFunctions = {
      {{"read", Host::call_native_method<&Host::read_file>},
       {"evaluate", Host::call_native_method<&Host::evaluate_script>},
       {"log", Host::call_native_method<&Host::log_message>},
       {}}};
  JSGlobalContextRef context = host_->context;
  const JSClassDefinition class_definition{.staticFunctions = kHostFunctions.data()};
  JSClassRef host_class = JSClassCreate(&class_definition);
  JSObjectRef host_object = JSObjectMake(context, host_class, host_.get());
  JSClassRelease(host_class);
  host_->set_property(host_object, "progress",
                      JSObjectMakeTypedArrayWithBytesNoCopy(
                          context, kJSTypedArrayTypeInt32Array, host_->progress.data(),
                          sizeof host_->progress, nullptr, nullptr, nullptr));
  host_->set_property(JSContextGetGlobalObject(context), "host", host_object);
  host_->arm_watchdog();
  for (const char* source : kRuntimeSources) {
    JSEvaluateScript(context, make_js_string(source).get(), nullptr, nullptr, 1, nullptr);
  }
}

ScriptEngine::~ScriptEngine() { JSGlobalContextRelease(host_->context); }

std::string ScriptEngine::call_function(const char* function_name, const std::string& argument) {
  JSValueRef exception = nullptr;
  JSValueRef result =
      host_->call_runtime_function(function_name, host_->to_js_value(argument), &exception);
  const std::string timeout_stack_trace = std::exchange(host_->timeout_stack_trace, {});
  if (exception == nullptr) return host_->to_std_string(result);

  ++host_->progress[0];
  JSValueRef error_description = host_->call_runtime_function(
      "describeError", timeout_stack_trace.empty() ? exception : host_->to_js_value(""), nullptr);
  if (error_description == nullptr) {
    throw ScriptError("a script threw a value that cannot be converted to a string");
  }
  const std::array<std::string, 3> error_fields =
      nlohmann::json::parse(host_->to_std_string(error_description));
  const auto& [script_name, message, stack_trace] = error_fields;
  if (timeout_stack_trace.empty())
    throw ScriptError("{}: {}", find_script_location(stack_trace, script_name), message);
  throw ScriptError("{}: the script timed out after {}; fix it or increase --script-timeout",
                    find_script_location(timeout_stack_trace, script_name),
                    format_duration(host_->timeout));
}

size_t ScriptEngine::get_document_index() const { return host_->progress[1]; }

std::string ScriptEngine::get_digest() const {
  return compute_sha256_hex(join_strings(host_->file_digests, ""));
}

}  // namespace shunt::reindex

#include "base/subprocess.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <expected>
#include <format>
#include <optional>
#include <ranges>
#include <system_error>

#include "base/error.h"
#include "base/file_descriptor.h"
#include "base/strings.h"
#include "base/wait.h"

namespace shunt {
namespace {

constexpr int kPipeBufferBytes = 1 << 20;
constexpr std::chrono::minutes kInactivityTimeout(5);

struct Pipe {
  Pipe() {
    std::array<int, 2> descriptors{};
    if (pipe2(descriptors.data(), O_CLOEXEC) != 0)
      throw std::system_error(errno, std::system_category());
    read_end = FileDescriptor(descriptors[0]);
    write_end = FileDescriptor(descriptors[1]);
    fcntl(write_end.get(), F_SETPIPE_SZ, kPipeBufferBytes);
  }
  FileDescriptor read_end;
  FileDescriptor write_end;
};

std::vector<char*> build_pointer_array(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (auto&& [pointer, argument] : std::views::zip(pointers, strings)) pointer = argument.data();
  return pointers;
}

// Returns this process's environment with `overrides` applied. The secrets in SHUNT_*_PASSWORD and
// SHUNT_*_KEY are not inherited.
std::vector<std::string> build_environment(const std::vector<std::string>& overrides) {
  std::vector<std::string> environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view name = split_string(*entry, '=').front();
    const bool is_secret =
        name.starts_with("SHUNT_") && (name.ends_with("_PASSWORD") || name.ends_with("_KEY"));
    auto has_same_name = [&](const std::string& assignment) {
      return split_string(assignment, '=').front() == name;
    };
    if (!is_secret && std::ranges::none_of(overrides, has_same_name))
      environment.emplace_back(*entry);
  }
  environment.append_range(overrides);
  return environment;
}

// A child process, which the destructor kills if it is still running. It runs in a new session, so
// it does not receive the terminal's SIGINT and cannot block on a password prompt.
class Subprocess {
 public:
  Subprocess(const SubprocessOptions& options, int stdin_fd, int stdout_fd)
      : display_name_(options.display_name), stderr_file_(memfd_create("stderr", MFD_CLOEXEC)) {
    std::vector<std::string> arguments = options.arguments;
    std::vector<std::string> environment = build_environment(options.environment);
    const std::vector<char*> argv = build_pointer_array(arguments);
    const std::vector<char*> envp = build_pointer_array(environment);

    posix_spawn_file_actions_t file_actions;
    posix_spawn_file_actions_init(&file_actions);
    posix_spawn_file_actions_adddup2(&file_actions, stdin_fd, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&file_actions, stdout_fd, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&file_actions, stderr_file_.get(), STDERR_FILENO);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    sigset_t signal_set;
    sigemptyset(&signal_set);
    posix_spawnattr_setsigmask(&attributes, &signal_set);
    sigaddset(&signal_set, SIGPIPE);
    posix_spawnattr_setsigdefault(&attributes, &signal_set);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    int error_code =
        posix_spawn(&pid_, argv[0], &file_actions, &attributes, argv.data(), envp.data());
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&file_actions);
    if (error_code != 0) throw std::system_error(error_code, std::system_category(), display_name_);
  }
  Subprocess(const Subprocess&) = delete;
  Subprocess& operator=(const Subprocess&) = delete;
  ~Subprocess() {
    if (wait_status_) return;
    kill(-pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

  bool has_exited() {
    int wait_status = 0;
    if (!wait_status_ && waitpid(pid_, &wait_status, WNOHANG) == pid_) wait_status_ = wait_status;
    return wait_status_.has_value();
  }

  // Returns an error message with the tail of stderr unless the subprocess exited with status 0.
  std::expected<void, std::string> check_exit_status() const {
    if (wait_status_ == 0) return {};
    std::array<char, 600> stderr_tail{};
    off_t offset =
        std::max<off_t>(0, lseek(stderr_file_.get(), 0, SEEK_END) - std::ssize(stderr_tail));
    auto bytes_read = std::max<ssize_t>(
        0, pread(stderr_file_.get(), stderr_tail.data(), stderr_tail.size(), offset));
    return std::unexpected(
        std::format("{} failed: {}\n", display_name_,
                    trim_whitespace({stderr_tail.data(), static_cast<size_t>(bytes_read)})));
  }

 private:
  std::string display_name_;
  FileDescriptor stderr_file_;
  pid_t pid_ = 0;
  std::optional<int> wait_status_;
};

bool poll_descriptor(int fd, short events) {
  pollfd poll_request{fd, events, 0};
  return poll(&poll_request, 1, 200) > 0;
}

// Copies bytes from `source` to `destination`. Returns true when either pipe is closed, or false if
// no bytes are transferred for kInactivityTimeout.
bool forward_bytes(FileDescriptor source, FileDescriptor destination,
                   const std::function<void(uint64_t)>& on_progress) {
  for (auto last_transfer_time = Clock::now();
       Clock::now() - last_transfer_time < kInactivityTimeout;) {
    if (!poll_descriptor(source.get(), POLLIN) || !poll_descriptor(destination.get(), POLLOUT)) {
      on_progress(0);
      continue;
    }
    ssize_t bytes_transferred = splice(source.get(), nullptr, destination.get(), nullptr,
                                       kPipeBufferBytes, SPLICE_F_NONBLOCK);
    if (bytes_transferred == 0 || (bytes_transferred < 0 && errno != EAGAIN && errno != EINTR))
      return true;
    on_progress(std::max<ssize_t>(bytes_transferred, 0));
    last_transfer_time = Clock::now();
  }
  return false;
}

}  // namespace

std::string quote_shell_argument(std::string_view text) {
  constexpr std::string_view kSafeCharacters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./:@";
  if (!text.empty() && text.find_first_not_of(kSafeCharacters) == std::string_view::npos) {
    return std::string(text);
  }
  return "'" + replace_all(text, "'", "'\\''") + "'";
}

void run_subprocess(const SubprocessOptions& options, std::string_view input,
                    std::chrono::seconds timeout) {
  const FileDescriptor dev_null(open("/dev/null", O_RDWR | O_CLOEXEC));
  const FileDescriptor stdin_file(memfd_create("stdin", MFD_CLOEXEC));
  if (pwrite(stdin_file.get(), input.data(), input.size(), 0) != std::ssize(input)) {
    throw std::system_error(errno, std::system_category(), options.display_name);
  }
  Subprocess subprocess(options, stdin_file.get(), dev_null.get());
  if (!wait_until([&] { return subprocess.has_exited(); }, timeout)) {
    throw RetryableError("{} timed out after {} s and was killed", options.display_name,
                         timeout.count());
  }
  if (const auto result = subprocess.check_exit_status(); !result)
    throw RetryableError("{}", trim_whitespace(result.error()));
}

void run_pipeline(const SubprocessOptions& producer, const SubprocessOptions& consumer,
                  const std::function<void(uint64_t)>& on_progress) {
  FileDescriptor dev_null(open("/dev/null", O_RDWR | O_CLOEXEC));
  Pipe producer_pipe;
  Pipe consumer_pipe;
  Subprocess producer_process(producer, dev_null.get(), producer_pipe.write_end.get());
  Subprocess consumer_process(consumer, consumer_pipe.read_end.get(), dev_null.get());
  producer_pipe.write_end = FileDescriptor();
  consumer_pipe.read_end = FileDescriptor();

  auto have_both_exited = [&] {
    on_progress(0);
    return producer_process.has_exited() && consumer_process.has_exited();
  };
  const bool is_input_closed = forward_bytes(std::move(producer_pipe.read_end),
                                             std::move(consumer_pipe.write_end), on_progress);
  if (!is_input_closed || !wait_until(have_both_exited, kInactivityTimeout)) {
    throw RetryableError(
        "the pipeline from {} to {} timed out: no bytes were transferred for {} min",
        producer.display_name, consumer.display_name, kInactivityTimeout.count());
  }
  const std::string error_message = consumer_process.check_exit_status().error_or("") +
                                    producer_process.check_exit_status().error_or("");
  if (!error_message.empty()) throw RetryableError("{}", trim_whitespace(error_message));
}

}  // namespace shunt

#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <variant>

struct sqlite3;
struct sqlite3_stmt;

namespace shunt::job {

// A thread-safe connection to an SQLite database. Methods throw PreconditionError if the file
// cannot be opened or is not an SQLite database, and NonRetryableError for any other error.
class SqliteConnection {
 public:
  using Value = std::variant<int64_t, std::string_view>;

  class Row {
   public:
    explicit Row(sqlite3_stmt* statement) : statement_(statement) {}
    // Each call returns the current column and advances to the next one.
    int64_t read_integer();
    std::string read_text();

   private:
    sqlite3_stmt* statement_;
    int column_index_ = 0;
  };

  explicit SqliteConnection(std::string path);

  void execute_sql(std::string_view sql, std::initializer_list<Value> parameters = {},
                   const std::function<void(Row)>& on_row = {});
  // Executes `sql` and returns the first column of the last row, or 0 if there are no rows.
  int64_t query_integer(std::string_view sql, std::initializer_list<Value> parameters = {});
  void run_transaction(const std::function<void()>& action);

 private:
  void check_result(int result_code) const;

  std::string path_;
  std::recursive_mutex mutex_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_;
};

}  // namespace shunt::job

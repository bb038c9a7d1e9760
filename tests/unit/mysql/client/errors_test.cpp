#include <gtest/gtest.h>

#include "mysql/client/connection.h"

namespace shunt::mysql {
namespace {

TEST(MySqlErrors, DiskFullIsRetryableRatherThanAPreconditionError) {
  auto throw_in_precondition_check = [](unsigned error_code, const std::string& text) {
    run_precondition_checks([&] { throw_mysql_error(error_code, text); });
  };
  EXPECT_THROW(
      throw_in_precondition_check(1021, "Disk got full writing 'information_schema.(temporary)'"),
      RetryableError);
  EXPECT_THROW(throw_in_precondition_check(
                   1005, "Can't create table (errno: 28 \"No space left on device\")"),
               RetryableError);
  EXPECT_THROW(throw_in_precondition_check(1005, "Can't create table (errno: 150 \"Foreign key\")"),
               PreconditionError);
  EXPECT_THROW(throw_in_precondition_check(1062, "Duplicate entry 'No space left on device'"),
               PreconditionError);
}

}  // namespace
}  // namespace shunt::mysql

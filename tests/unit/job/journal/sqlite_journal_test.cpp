#include <gmock/gmock.h>

#include "job/journal/journal.h"
#include "job/journal/sqlite_connection.h"
#include "unit/exception_message.h"
#include "unit/temp_directory.h"

namespace shunt::job {
namespace {

using testing::HasSubstr;

TEST(SqliteJournal, RejectsForeignDatabaseWithoutModifyingIt) {
  const TempDirectory temp_directory;
  const std::string foreign_path = temp_directory.get_path("recipes.db");
  SqliteConnection(foreign_path).execute_sql("CREATE TABLE recipes (name TEXT)");
  const std::string original_content = temp_directory.read_file("recipes.db");

  EXPECT_THAT(get_exception_message<PreconditionError>([&] { open_journal(foreign_path); }),
              HasSubstr("another program's"));
  EXPECT_EQ(temp_directory.read_file("recipes.db"), original_content);
}

TEST(SqliteJournal, RejectsNewerFormatVersion) {
  const TempDirectory temp_directory;
  const std::string journal_path = temp_directory.get_path("journal.db");
  open_journal(journal_path);
  SqliteConnection(journal_path).execute_sql("PRAGMA user_version = 2");
  EXPECT_THAT(get_exception_message<PreconditionError>([&] { open_journal(journal_path); }),
              HasSubstr("has format 2"));
}

}  // namespace
}  // namespace shunt::job

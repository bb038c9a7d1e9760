#include "sharding/map/accounts.h"

#include <gmock/gmock.h>

#include "base/strings.h"
#include "sharding/map/map_file.h"
#include "unit/exception_message.h"
#include "unit/sharding/map/example_map.h"
#include "unit/temp_directory.h"

namespace shunt::sharding {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

TEST(Accounts, CredentialsAreLoadedFromTheMapAndTheAccountsFile) {
  const TempDirectory temp_directory;
  const std::string path = temp_directory.get_path("accounts");
  const ShardMap map = parse_map(replace_all(kExampleMapYaml, "app:hush@zero", "app@zero"), "f");
  auto load_accounts = [&](const std::string& text) {
    temp_directory.write_file("accounts", text);
    Accounts accounts(map, "given", {});
    accounts.load_file(path);
    return accounts;
  };
  const Accounts accounts = load_accounts(
      "\xEF\xBB\xBF"
      "accounts:\r\n- user: new\r\n  password: 0123\r\n");
  EXPECT_THAT(accounts.get_passwords("new"), ElementsAre("0123"));
  EXPECT_THAT(accounts.get_passwords("New"), ElementsAre());
  const Url& node_url = map.shards.at(ShardId{1}).nodes[0];
  EXPECT_EQ(accounts.get_user_endpoint("app", node_url).url.password, "hush");
  EXPECT_EQ(accounts.get_user_endpoint("ops", node_url).url.password, "other");
  EXPECT_EQ(accounts.get_admin_endpoint({"mysql", "later", 1}).url.password, "given");
  for (const char* invalid_yaml :
       {"accounts: [{user: x, password: !hush }]", "accounts: [{user: x, password:hush}]",
        "accounts: [{user: ops, password: hush}]"}) {
    const std::string message =
        get_exception_message<PreconditionError>([&] { load_accounts(invalid_yaml); });
    EXPECT_THAT(message, HasSubstr("accounts:1: "));
    EXPECT_THAT(message, Not(HasSubstr("hush")));
  }
}

}  // namespace
}  // namespace shunt::sharding

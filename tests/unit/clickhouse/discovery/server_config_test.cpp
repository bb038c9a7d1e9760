#include "clickhouse/discovery/server_config.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <format>

#include "base/error.h"
#include "unit/exception_message.h"
#include "unit/temp_directory.h"

namespace shunt::clickhouse {
namespace {

using testing::FieldsAre;
using testing::HasSubstr;

class ServerConfig : public testing::Test {
 protected:
  ServerConfig() { write_xml_file("includes.xml", ""); }

  void write_xml_file(const std::string& relative_path, const std::string& body) {
    temp_directory.write_file(relative_path, "<clickhouse>" + body + "</clickhouse>");
  }
  // Writes config.xml with an explicit include_from, so that the default /etc/metrika.xml is not
  // read.
  void write_main_config(const std::string& body) {
    write_xml_file("config.xml", include_from_xml + body);
  }
  static std::string build_cluster_xml(const std::string& replica_xml,
                                       const std::string& attributes = "") {
    return std::format(
        "<remote_servers {}><main><shard><replica>{}</replica></shard></main></remote_servers>",
        attributes, replica_xml);
  }
  Url read_node_url() { return read_first_node_url(temp_directory.get_path("config.xml"), "main"); }
  std::string get_error_message() {
    return get_exception_message<PreconditionError>([&] { read_node_url(); });
  }

  TempDirectory temp_directory;
  std::string include_from_xml =
      "<include_from>" + temp_directory.get_path("includes.xml") + "</include_from>";
  std::string http_port_xml = "<http_port>8123</http_port>";
  std::string default_config_xml =
      http_port_xml +
      build_cluster_xml("<host>a</host><user>ann</user><password>p&amp;q</password>");
};

TEST_F(ServerConfig, ReturnsFirstNodeWithConfiguredHttpPort) {
  write_main_config(default_config_xml);
  EXPECT_THAT(read_node_url(), FieldsAre("http", "a", 8123, "ann", "p&q", ""));
}

TEST_F(ServerConfig, FilesOfConfigDAndConfDAreMergedInOrder) {
  write_main_config(default_config_xml);
  write_xml_file("conf.d/port.conf", "<http_port>1</http_port>");
  write_xml_file("config.d/1.xml", build_cluster_xml("<host>b</host><user>bob</user>"));
  write_xml_file("config.d/2.xml", build_cluster_xml("<host>c</host>"));
  write_xml_file("config.d/3.xml.bak", build_cluster_xml("<host>backup</host>"));
  write_xml_file("config.d/.4.xml", "<http_port>2</http_port>");

  EXPECT_THAT(read_node_url(), FieldsAre("http", "c", 1, "bob", "p&q", ""));
}

TEST_F(ServerConfig, ReplaceAttributeDiscardsExistingChildren) {
  write_main_config(default_config_xml);
  write_xml_file("config.d/new.xml", build_cluster_xml("<host>b</host>", "replace='replace'"));
  EXPECT_THAT(read_node_url(), FieldsAre("http", "b", 8123, "", std::nullopt, ""));
}

TEST_F(ServerConfig, UsesHttpsIfHttpPortIsRemoved) {
  write_main_config(default_config_xml);
  write_xml_file("config.d/tls.xml", "<http_port remove='remove'/><https_port>8443</https_port>");
  EXPECT_EQ(read_node_url().scheme, "https");
  EXPECT_EQ(read_node_url().port, 8443);
}

TEST_F(ServerConfig, InclAttributeReadsElementsAndValuesFromIncludedFile) {
  write_main_config("<http_port incl='port'/><remote_servers incl='clusters'/>");
  write_xml_file("includes.xml",
                 "<port>81</port><clusters><main><node><host>b</host></node></main></clusters>");
  EXPECT_EQ(read_node_url().get_address(), "b:81");
}

TEST_F(ServerConfig, FromEnvAttributeReadsEnvironmentVariableIfSet) {
  write_main_config(http_port_xml +
                    build_cluster_xml("<host from_env='SHUNT_TEST_HOST'>fallback</host>"));
  setenv("SHUNT_TEST_HOST", "b", 1);
  EXPECT_EQ(read_node_url().host, "b");
  unsetenv("SHUNT_TEST_HOST");
  EXPECT_EQ(read_node_url().host, "fallback");
}

TEST_F(ServerConfig, ValueInLaterFileOverridesEarlierFromEnvAttribute) {
  write_main_config(http_port_xml + build_cluster_xml("<host from_env='SHUNT_TEST_HOST'/>"));
  write_xml_file("config.d/host.xml", build_cluster_xml("<host>c</host>"));
  setenv("SHUNT_TEST_HOST", "b", 1);
  EXPECT_EQ(read_node_url().host, "c");
  unsetenv("SHUNT_TEST_HOST");
}

TEST_F(ServerConfig, AcceptsByteOrderMarkAndCrlfLineEndings) {
  temp_directory.write_file(
      "config.xml", "\xEF\xBB\xBF<?xml version=\"1.0\"?>\r\n<yandex>\r\n" + include_from_xml +
                        "<http_port>\r\n  8123\r\n</http_port>\r\n" +
                        build_cluster_xml("<host>\r\n  a\r\n</host>") + "\r\n</yandex>\r\n");
  EXPECT_EQ(read_node_url().get_address(), "a:8123");
}

TEST_F(ServerConfig, InvalidConfigThrowsPreconditionErrorWithCause) {
  EXPECT_THAT(get_error_message(), HasSubstr("config.xml is missing"));
  write_main_config(http_port_xml);
  EXPECT_THAT(get_error_message(), HasSubstr("no cluster main"));
  write_main_config("<http_port>99999</http_port>" + build_cluster_xml("<host>a</host>"));
  EXPECT_THAT(get_error_message(), HasSubstr("no http_port"));
  write_xml_file("config.d/broken.xml", "<open>");
  EXPECT_THAT(get_error_message(), HasSubstr("broken.xml"));
}

}  // namespace
}  // namespace shunt::clickhouse

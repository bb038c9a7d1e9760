#include <format>

#include "base/subprocess.h"
#include "clickhouse/client/storage.h"
#include "clickhouse/copy/transport.h"

namespace shunt::clickhouse {
namespace {

SubprocessOptions build_remote_command(const Transfer& transfer, const Node& node,
                                       const std::string& script) {
  // GNU tar reads TAR_OPTIONS, and large records save system calls. Other implementations ignore
  // it.
  return {"the --shell command for " + node.address,
          {"/bin/sh", "-c",
           replace_all(transfer.options.remote_shell, "{host}", quote_shell_argument(node.host)) +
               " \"$1\"",
           "sh", "export TAR_OPTIONS=--blocking-factor=512; " + script}};
}

// Returns the data directory of `table` on `disk_name`, or on its first disk if it does not use
// that disk.
std::string get_data_directory(const Node& node, const TableName& table,
                               const std::string& disk_name) {
  std::string path_expression = "data_path";
  if (node.get_dialect().supports_part_commands()) {
    path_expression = std::format(
        "arraySort(p -> NOT startsWith(p, (SELECT concat(any(path), 'store/') FROM system.disks"
        " WHERE name = {})), data_paths)[1]",
        quote_literal(disk_name));
  }
  std::string data_directory = node.query_string(std::format(
      "SELECT {} FROM system.tables WHERE {}", path_expression, table.build_filter_sql("name")));
  if (data_directory.empty())
    throw RetryableError("staging table {} does not exist on {}", table.to_string(),
                         node.get_name());
  return data_directory;
}

}  // namespace

void send_files(const Transfer& transfer) {
  const Node& source_node = transfer.get_source_node();
  const Node& target_node = transfer.get_target_node();
  const Snapshot& snapshot = transfer.snapshot;
  const TableName staging_table = transfer.staging_tables.get_target_table();

  struct PartDirectory {
    std::string disk_name;
    std::vector<std::string> part_names;
  };
  std::map<std::string, PartDirectory> directories_by_path;
  size_t active_part_count = 0;
  source_node.query_rows(
      std::format("SELECT name, path, {} FROM system.parts WHERE active AND {} AND name IN {}",
                  source_node.get_dialect().supports_part_commands() ? "disk_name" : "''",
                  snapshot.table_name.build_filter_sql(),
                  quote_literal_list(snapshot.selected_parts, &Part::name)),
      [&](Row row) {
        std::string part_name = row.read_string();
        std::string path = row.read_string();
        PartDirectory& part_directory = directories_by_path[path.substr(0, path.rfind(part_name))];
        part_directory.disk_name = row.read_string();
        part_directory.part_names.push_back(part_name);
        ++active_part_count;
      });
  if (active_part_count != snapshot.selected_parts.size())
    throw job::ObsoleteUnitError("only {} of {} parts of snapshot {} are active on {}",
                                 active_part_count, snapshot.selected_parts.size(),
                                 snapshot.table_name.to_string(), source_node.get_name());

  for (const auto& [path, part_directory] : directories_by_path) {
    // tar exits with status 1 if a file changed while it was read. Creating a hard link to the file
    // causes that too, so status 1 is accepted.
    std::string archive_script =
        std::format("cd {} && {{ tar -cf - -- {} || [ $? = 1 ]; }}", quote_shell_argument(path),
                    join_strings(part_directory.part_names, " ", quote_shell_argument));
    // The extracted files must belong to the server's user, which owns the target directory.
    std::string extract_script = std::format(
        "cd {} && tar -xof - && if [ \"$(id -u)\" = 0 ]; then chown -R \"$(stat -c %u:%g .)\" .; "
        "fi",
        quote_shell_argument(
            get_data_directory(target_node, staging_table, part_directory.disk_name) + "detached"));
    run_pipeline(build_remote_command(transfer, source_node, archive_script),
                 build_remote_command(transfer, target_node, extract_script),
                 [&](uint64_t byte_count) { transfer.context.throttle_work(byte_count); });
  }
  target_node.execute_sql(build_attach_parts_sql(staging_table, snapshot.selected_parts),
                          transfer.table.make_query_options("receive"));
}

}  // namespace shunt::clickhouse

#include <filesystem>
#include <set>

#include "base/strings.h"
#include "base/units.h"
#include "cli/commands/dispatch.h"
#include "cli/flags/mysql_flags.h"
#include "dml/dml_job.h"
#include "mysql/sql/parser.h"

namespace shunt::cli {
namespace {

// A setting that can be specified both as a flag and as a key in the tidb-toolkit file.
struct DmlSetting {
  std::string flag_spec;
  std::string config_key;
  std::string description;
  void (*setter)(dml::DmlOptions&, const std::string&);
};

const std::vector<DmlSetting>& get_dml_settings() {
  using dml::DmlOptions;
  using StringRef = const std::string&;
  static const std::vector<DmlSetting> settings = {
      {"--from-id ID", "dml.by_id.start_rowid", "Inclusive lower bound on the row id",
       [](DmlOptions& options, StringRef text) { options.from_id = parse_id(text); }},
      {"--to-id ID", "dml.by_id.end_rowid", "Inclusive upper bound on the row id",
       [](DmlOptions& options, StringRef text) { options.to_id = parse_id(text); }},
      {"--time-column NAME", "dml.by_time.split_column",
       "Chunk by this indexed date, time or numeric column",
       [](DmlOptions& options, StringRef text) {
         options.time_column = replace_all(text, "`", "");
       }},
      {"--precision DIGITS", "dml.by_time.split_column_precision",
       "Fractional-second digits of a numeric time column: 0, 3 or 6",
       [](DmlOptions& options, StringRef text) {
         options.fractional_digits = parse_integer(text, 0, 9);
       }},
      {"--interval TIME", "dml.by_time.split_interval",
       "Maximum time range of one task (default 1h)",
       [](DmlOptions& options, StringRef text) {
         options.max_task_interval = std::chrono::floor<std::chrono::seconds>(parse_duration(text));
         if (options.max_task_interval.count() == 0)
           throw PreconditionError("the interval must be at least 1s, got '{}'", text);
       }},
      {"--from-time TIME", "dml.by_time.start_time", "Inclusive lower bound on the time column",
       [](DmlOptions& options, StringRef text) {
         options.from_time = mysql::DateTime::parse(text);
       }},
      {"--to-time TIME", "dml.by_time.end_time", "Inclusive upper bound on the time column",
       [](DmlOptions& options, StringRef text) {
         options.to_time = mysql::DateTime::parse(text);
       }}};
  return settings;
}

struct DmlFlags : MySqlFlags {
  dml::DmlOptions options;
  // The `config_key` of each setting that a flag specified.
  std::set<std::string> keys_set_by_flags;

  void apply_toolkit_file();
  void load_savepoint();
};

// Fills in the options that no flag specified from `toolkit_file`. The three DML scripts of
// tidb-toolkit share one file, so the chunking method has to be inferred from the keys that are
// set.
void DmlFlags::apply_toolkit_file() {
  if (options.statement.empty()) options.statement = toolkit_file.get_required_value("dml.sql");
  if (!options.chunked_table && !toolkit_file.get_value("basic.table").empty())
    options.chunked_table = {"", toolkit_file.get_value("basic.table")};
  job_flags.should_execute |= toolkit_file.is_true("dml.execute");
  auto has_setting = [&](const std::string& key) {
    return keys_set_by_flags.contains(key) || !toolkit_file.get_value(key).empty();
  };
  const bool is_time_based = options.chunk_method
                                 ? options.chunk_method == mysql::ChunkMethod::kTimeInterval
                                 : has_setting("dml.by_time.split_column") ||
                                       has_setting("dml.by_time.start_time") ||
                                       has_setting("dml.by_time.end_time");
  if (is_time_based && !options.chunk_method &&
      (has_setting("dml.by_id.start_rowid") || has_setting("dml.by_id.end_rowid"))) {
    throw PreconditionError(
        "{} sets both [dml.by_id] and [dml.by_time]; select the chunking method with --by",
        toolkit_file_path);
  }
  for (const DmlSetting& setting : get_dml_settings()) {
    const bool is_applicable =
        setting.config_key.contains("by_time")
            ? is_time_based
            : !is_time_based && options.chunk_method != mysql::ChunkMethod::kIndexScan;
    // tidb-toolkit interprets a row id of 0 as unbounded.
    const bool is_unbounded =
        setting.config_key.contains("rowid") && toolkit_file.get_value(setting.config_key) == "0";
    if (!is_applicable || is_unbounded || keys_set_by_flags.contains(setting.config_key)) continue;
    toolkit_file.apply_value(setting.config_key,
                             [&](auto& text) { setting.setter(options, text); });
  }
  if (!is_time_based && !keys_set_by_flags.contains("dml.by_id.start_rowid")) load_savepoint();
}

void DmlFlags::load_savepoint() {
  const std::string savepoint_path = toolkit_file.get_savepoint_path();
  options.savepoint = read_savepoint(savepoint_path);
  if (!options.savepoint.empty() && !options.from_id.empty() &&
      std::stold(options.savepoint) < std::stold(options.from_id)) {
    options.savepoint = options.from_id;
  }
  // The savepoint file is renamed after use, because the next job on this server would otherwise
  // read it and skip rows.
  options.on_savepoint_consumed = [savepoint_path] {
    std::filesystem::rename(savepoint_path, savepoint_path + ".used");
  };
}

int run_dml(const CliContext& context, DmlFlags& flags) {
  const mysql::Endpoint endpoint = flags.resolve_options(context);
  if (!flags.toolkit_file_path.empty()) flags.apply_toolkit_file();
  if (flags.options.statement.empty()) throw UsageError("give a statement after the URL");
  // A statement that resembles a URL with a password was redacted at startup, so it is restored
  // here.
  if (auto it = context.unredacted_urls.find(flags.options.statement);
      it != context.unredacted_urls.end())
    flags.options.statement = it->second;
  flags.options.chunk_options = flags.chunk_options;
  flags.options.is_done_in_journal = [&](const std::string& job_key) {
    return flags.has_job_in_journal(context, job_key, job::JobState::kDone);
  };
  return flags.run_job(context, *dml::make_dml_job(endpoint, flags.options));
}

}  // namespace

void add_dml_commands(CommandRegistry& registry) {
  auto flags = std::make_shared<DmlFlags>();
  dml::DmlOptions& options = flags->options;
  CLI::App& command =
      registry.add_command(registry.get_root_command(), "dml",
                           "Run a large DELETE, UPDATE or INSERT ... SELECT as small transactions",
                           "shunt dml mysql://app@db1/shop \"DELETE FROM orders WHERE placed < "
                           "'2024-01-01'\" --execute\n"
                           "  shunt dml -f tidb.toml -l orders.log -e",
                           [flags, &registry] { return run_dml(registry.get_context(), *flags); });
  flags->register_url_argument(command);
  add_option(command, "STATEMENT", make_string_setter(options.statement),
             "The SQL statement to run");
  add_option(command, "--by id|time|key",
             make_choice_setter(options.chunk_method, {{"id", mysql::ChunkMethod::kIdRange},
                                                       {"time", mysql::ChunkMethod::kTimeInterval},
                                                       {"key", mysql::ChunkMethod::kIndexScan}}),
             "The chunking method (default: selected automatically)");
  for (const DmlSetting& setting : get_dml_settings()) {
    add_option(
        command, setting.flag_spec,
        [flags, &setting](const std::string& text) {
          setting.setter(flags->options, text);
          flags->keys_set_by_flags.insert(setting.config_key);
        },
        setting.description);
  }
  add_option(
      command, "--table TABLE",
      [&options](const auto& text) { options.chunked_table = mysql::parse_table_name(text); },
      "The table of a SELECT's join to split into chunks (default: the first)");
  add_option(
      command, "--archive-to TABLE",
      [&options](const auto& text) { options.archive_table = mysql::parse_table_name(text); },
      "Move the deleted rows into this table");
  add_option(command, "--again NAME", make_string_setter(options.rerun_name),
             "Rerun a previously executed statement as a new job with this name");
  flags->register_options(command);
}

}  // namespace shunt::cli

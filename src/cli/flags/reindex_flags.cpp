#include "cli/flags/reindex_flags.h"

#include <format>
#include <ranges>
#include <regex>

#include "base/file.h"
#include "base/strings.h"
#include "base/suggestion.h"
#include "base/units.h"
#include "reindex/client/cluster.h"
#include "reindex/metadata/index_patterns.h"
#include "reindex/script/script_runner.h"

namespace shunt::cli {
namespace {

using ConflictPolicy = reindex::Options::ExistingPolicy;

OptionSetter make_pattern_setter(std::string& destination) {
  return [&destination](const std::string& text) {
    destination += (destination.empty() ? "" : ",") +
                   join_strings(split_string(text, ','), ",", trim_whitespace);
  };
}

reindex::RenameRule parse_rename(const std::string& text) {
  const size_t separator_index = text.rfind('=');
  if (separator_index == std::string::npos || text.size() > 1000) {
    throw PreconditionError(
        "expected REGEX=NAME of at most 1000 bytes, such as 'logs-(.*)=new-$1', not '{:.80}'",
        text);
  }
  try {
    [[maybe_unused]] const std::regex validated_regex(text.substr(0, separator_index));
  } catch (const std::regex_error& error) {
    throw PreconditionError("'{}' is not a regular expression: {}", text.substr(0, separator_index),
                            error.what());
  }
  return {text.substr(0, separator_index), text.substr(separator_index + 1)};
}

// Parses `text` as JSON. Errors name `input_name` and omit the parser's own message, which quotes
// the input and could expose a password.
nlohmann::json parse_json_input(const std::string& text, const std::string& input_name) {
  auto check_depth = [&](int depth, auto /*event*/, const auto& /*value*/) {
    if (depth > 100)
      throw PreconditionError("{} exceeds the maximum nesting depth of 100", input_name);
    return true;
  };
  try {
    return nlohmann::json::parse(text, check_depth, true, true);
  } catch (const nlohmann::json::parse_error& error) {
    const auto parsed_prefix = std::string_view(text).substr(0, error.byte - 1);
    throw PreconditionError(
        "{} is not valid JSON at line {}; keys and strings require double quotes, and trailing "
        "commas are not allowed",
        input_name, std::ranges::count(parsed_prefix, '\n') + 1);
  } catch (const nlohmann::json::out_of_range&) {
    throw PreconditionError("{} contains a number that is out of range", input_name);
  }
}

}  // namespace

ReindexFlags::ReindexFlags() {
  reindex::Options& options = options_;
  reindex::ScriptOptions& script_options = options.script_options;
  auto make_path_setter = [this](std::string& value) {
    return [this, &value](const std::string& text) { value = base_directory_ / text; };
  };
  auto make_filter_setter = [this](std::string& value) {
    return [this, &value](const std::string& text) {
      value = reindex::is_module_path(text) ? (base_directory_ / text).string() : text;
    };
  };
  add_cluster_settings(source_, "source");
  add_cluster_settings(destination_, "destination");
  settings_.insert(
      settings_.end(),
      {{"-i,--indices GLOB", "indices", make_pattern_setter(options.index_patterns),
        "Copy the settings, mappings and aliases of these indices"},
       {"-t,--templates GLOB", "templates", make_pattern_setter(options.template_patterns),
        "Copy these templates"},
       {"-d,--data GLOB", "data", make_pattern_setter(options.data_patterns),
        "Copy the documents of these indices"},
       {"--pipelines GLOB", "pipelines", make_pattern_setter(options.pipeline_patterns),
        "Copy these ingest pipelines in addition to the referenced ones"},
       {"--rename REGEX=NAME...", "rename",
        [&](const auto& text) { options.rename_rules.push_back(parse_rename(text)); },
        "Rename the indices that match REGEX, such as 'logs-(.*)=new-$1'"},
       {"--shards N", "shards",
        [&](const auto& text) { options.shard_count = parse_integer(text, 1, 1024); },
        "The number of shards of each created index"},
       {"--existing refuse|append|overwrite", "existing",
        make_choice_setter(options.existing_policy, {{"refuse", ConflictPolicy::kFail},
                                                     {"append", ConflictPolicy::kAppend},
                                                     {"overwrite", ConflictPolicy::kOverwrite}}),
        "The policy for data that already exists in the destination (default refuse)"},
       {"--allow-partial-source",
        "allowPartialSource",
        {},
        "Allow copying indices whose _source excludes fields",
        &options.allow_partial_source},
       {"--mutators PATH...", "mutators",
        [&, this](const auto& text) {
          script_options.mutator_paths.push_back(base_directory_ / text);
        },
        "A mutator module, or a directory of mutator modules"},
       {"--indexFilter,--index-filter FILTER", "indexFilter",
        make_filter_setter(script_options.index_filter),
        "A module or regular expression that filters the indices of -d"},
       {"--typeFilter,--type-filter FILTER", "typeFilter",
        make_filter_setter(script_options.type_filter),
        "A module or regular expression that filters mapping types"},
       {"--indexComparator,--index-comparator PATH", "indexComparator",
        make_path_setter(script_options.comparator_path), "A module that orders the indices of -d"},
       {"--arguments JSON", "arguments",
        [&](const auto& text) { script_options.arguments = parse_json_input(text, "the value"); },
        "The value passed to script functions as their second argument"},
       {"--script-timeout TIME", "scriptTimeout",
        [&](const auto& text) { script_options.timeout = parse_duration(text); },
        "Script timeout per document (default 10s)"},
       {"--split-by FIELD", "splitBy", make_string_setter(options.split_field),
        "Split indices into work units by ranges of this date or numeric field"},
       {"--unit-size N", "unitSize",
        [&](const auto& text) {
          options.max_documents_per_unit = parse_integer(text, 10, 1'000'000'000);
        },
        "Number of documents per work unit (default 50000)"},
       {"-c,--concurrency N", "concurrency",
        [this](const auto& text) {
          job_flags.run_options.limits_update.worker_count =
              job_flags.run_options.limits_update.worker_count.value_or(
                  parse_integer(text, 1, job::kMaxWorkers));
        },
        "Alias for --workers"},
       {"--verify sample|full", "verify",
        make_choice_setter(options.verify_all_documents, {{"sample", false}, {"full", true}}),
        "Verify a sample of the documents after the copy, or all of them (default sample)"},
       {"--rejects PATH", "rejects", make_path_setter(options.rejects_file),
        "The file for rejected documents"},
       {"--catch-up FIELD", "catchUp", make_string_setter(options.timestamp_field),
        "Replicate changes by this timestamp field, which every write must update"},
       {"--overlap TIME", "overlap",
        [&](const auto& text) { options.catch_up_overlap = parse_duration(text); },
        "Maximum delay between a write's timestamp and its visibility (default 1m)"},
       {"--since VALUE", "since", make_string_setter(options.since_timestamp),
        "Skip the initial copy, and replicate only the changes since this timestamp"},
       {"--delete-missing",
        "deleteMissing",
        {},
        "Delete destination documents that exist in no source index",
        &options.delete_missing},
       {"--switch-alias NAME...", "switchAlias",
        [&](const auto& text) { options.aliases_to_switch.push_back(text); },
        "Point this alias at the destination indices after verification"},
       {"", "execute", {}, "", &job_flags.should_execute},
       {"", "redis.hostname", make_string_setter(redis_settings_["host"])},
       {"", "redis.host", make_string_setter(redis_settings_["host"])},
       {"", "redis.port", make_string_setter(redis_settings_["port"])},
       {"", "redis.password", make_string_setter(redis_settings_["password"])}});
}

void ReindexFlags::add_cluster_settings(ClusterFlags& cluster, const std::string& config_section) {
  const std::string flag_prefix = "--" + cluster.flag_name;
  auto make_secret_setter = [this](std::optional<std::string>& value) {
    return
        [this, &value](const std::string& path) { value = read_password(base_directory_ / path); };
  };
  settings_.insert(
      settings_.end(),
      {{flag_prefix + " URL", config_section + ".host", make_string_setter(cluster.address),
        "The address of the " + config_section + " cluster, such as localhost:9200"},
       {flag_prefix + "-password-file PATH", config_section + ".passwordFile",
        make_secret_setter(cluster.password),
        "Read the " + config_section + " cluster's password from this file"},
       {flag_prefix + "-api-key-file PATH", config_section + ".apiKeyFile",
        make_secret_setter(cluster.api_key),
        "Read the " + config_section + " cluster's encoded API key from this file"},
       {flag_prefix + "-aws-region REGION", config_section + ".awsRegion",
        make_string_setter(cluster.aws_region),
        "Sign requests for this region with the AWS credentials in the environment"},
       {flag_prefix + "-ca-file PATH", config_section + ".caFile",
        [&, this](const auto& path) { cluster.ca_file = base_directory_ / path; },
        "Trust this certificate authority for the " + config_section + " cluster"},
       // `apiVersion` is ignored, because the version is queried from the cluster.
       {"", config_section + ".apiVersion", [](const auto& /*version*/) {}}});
}

void ReindexFlags::register_options(CLI::App& command) {
  for (ReindexSetting& setting : settings_) {
    if (setting.flag_spec.empty()) continue;
    if (setting.boolean_destination != nullptr) {
      add_flag(command, setting.flag_spec, *setting.boolean_destination, setting.description);
      continue;
    }
    auto apply_flag_value = [&setting](const std::string& text) {
      setting.setter(text);
      setting.is_set_by_flag = true;
    };
    add_option(command, setting.flag_spec, apply_flag_value, setting.description);
  }
  add_option(command, "--config PATH", make_string_setter(config_path_),
             "Read settings from this JSON file. Flags take precedence");
  credentials_.register_options(command);
  job_flags.register_options(command);
}

void ReindexFlags::read_configuration(const nlohmann::json& object, const std::string& key_prefix) {
  if (!object.is_object())
    throw PreconditionError("configuration file {} must contain a JSON object", config_path_);
  for (const auto& [member_name, value] : object.items()) {
    std::string key = key_prefix + member_name;
    const bool is_section = key == "source" || key == "destination" || key == "redis";
    if (is_section && value.is_object()) {
      read_configuration(value, key + ".");
      continue;
    }
    if (is_section) key += ".host";
    auto setting = std::ranges::find(settings_, to_lowercase(key), [](auto& element) {
      return to_lowercase(element.config_key);
    });
    try {
      if (setting == settings_.end()) {
        const auto known_keys = settings_ | std::views::transform(&ReindexSetting::config_key) |
                                std::ranges::to<std::vector>();
        throw PreconditionError("unknown setting{}", format_suggestion(key, known_keys));
      }
      if (setting->is_set_by_flag || value.is_null()) continue;
      if (setting->boolean_destination != nullptr) {
        if (!value.is_boolean()) throw PreconditionError("expected true or false, without quotes");
        *setting->boolean_destination = *setting->boolean_destination || value == true;
      } else if (key == "arguments") {
        setting->setter(value.dump());
      } else {
        if (value.is_object())
          throw PreconditionError("expected a string, a number or an array, got an object");
        for (const nlohmann::json& element : value)
          setting->setter(std::string(trim_whitespace(reindex::to_plain_string(element))));
      }
    } catch (const PreconditionError& error) {
      throw PreconditionError("{}: {}: {}", config_path_, key, error.what());
    }
  }
}

reindex::Options ReindexFlags::build_options(const CliContext& context) {
  if (!config_path_.empty()) {
    base_directory_ = std::filesystem::path(config_path_).parent_path();
    read_configuration(parse_json_input(read_text_file(config_path_, kMiB), config_path_), "");
  }
  if (job_flags.journal_location.empty() && !redis_settings_["host"].empty()) {
    job_flags.journal_location =
        std::format("redis://{}{}{}",
                    redis_settings_["password"].empty()
                        ? ""
                        : ":" + percent_encode(redis_settings_["password"]) + "@",
                    redis_settings_["host"],
                    redis_settings_["port"].empty() ? "" : ":" + redis_settings_["port"]);
  }
  if (job_flags.journal_location.empty())
    job_flags.journal_location = job::get_redis_url_from_environment();

  reindex::Options options = options_;
  options.source_endpoint = source_.build_endpoint(context, credentials_);
  options.destination_endpoint = destination_.build_endpoint(context, credentials_);
  options.replica_wait_timeout = job_flags.run_options.stall_timeout;
  auto check_condition = [](bool condition, const char* error_message) {
    if (!condition) throw PreconditionError("{}", error_message);
  };
  check_condition(!(options.index_patterns + options.data_patterns + options.template_patterns +
                    options.pipeline_patterns)
                       .empty(),
                  "nothing selected to copy; specify --indices, --templates or --data");
  check_condition(!options.data_patterns.empty() ||
                      (options.timestamp_field.empty() && options.aliases_to_switch.empty() &&
                       !options.delete_missing),
                  "--catch-up, --delete-missing and --switch-alias require --data");
  check_condition(options.since_timestamp.empty() || !options.timestamp_field.empty(),
                  "--since requires --catch-up");
  check_condition(
      options.existing_policy != ConflictPolicy::kAppend ||
          (options.timestamp_field.empty() && !options.delete_missing),
      "--existing append conflicts with --catch-up and --delete-missing, which modify existing "
      "destination documents; use --existing overwrite");
  check_condition(std::ranges::all_of(options.aliases_to_switch,
                                      [](const auto& alias) {
                                        return reindex::is_valid_index_name(to_lowercase(alias));
                                      }),
                  "--switch-alias requires a single valid alias name, without wildcards");
  return options;
}

}  // namespace shunt::cli

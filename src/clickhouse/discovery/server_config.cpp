#include "clickhouse/discovery/server_config.h"

#include <charconv>
#include <map>
#include <pugixml.hpp>
#include <set>

#include "base/error.h"
#include "base/strings.h"

namespace shunt::clickhouse {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxNestingDepth = 32;
constexpr uintmax_t kMaxFileBytes = 16UL << 20;

pugi::xml_node load_xml_file(pugi::xml_document& document, const fs::path& file_path) {
  std::error_code ignored_error;
  if (!fs::is_regular_file(file_path, ignored_error) || fs::file_size(file_path) > kMaxFileBytes) {
    throw PreconditionError(
        "configuration file {} is missing, is not a regular file, or exceeds 16 MiB",
        file_path.string());
  }
  auto parse_result = document.load_file(file_path.c_str());
  if (!parse_result) {
    throw PreconditionError("cannot parse configuration file {}: {} at byte {}", file_path.string(),
                            parse_result.description(), parse_result.offset);
  }
  struct : pugi::xml_tree_walker {
    bool for_each(pugi::xml_node& /*node*/) override { return depth() < kMaxNestingDepth; }
  } depth_checker;
  if (!document.traverse(depth_checker)) {
    throw PreconditionError("configuration file {} exceeds the maximum XML nesting depth of {}",
                            file_path.string(), kMaxNestingDepth);
  }
  return document.document_element();
}

// Merges `source_node` into `target_node` as ClickHouse does: the n-th child with a given name in
// `source_node` is merged into the n-th child with that name in `target_node`.
void merge_elements(pugi::xml_node target_node, pugi::xml_node source_node) {
  std::multimap<std::string, pugi::xml_node> unmatched_children;
  for (pugi::xml_node child : target_node.children())
    unmatched_children.emplace(child.name(), child);
  for (pugi::xml_node child : source_node.children()) {
    auto match_it = unmatched_children.lower_bound(child.name());
    bool has_match = match_it != unmatched_children.end() && match_it->first == child.name();
    pugi::xml_node old_child =
        has_match ? unmatched_children.extract(match_it).mapped() : pugi::xml_node();
    bool should_remove = !child.attribute("remove").empty();
    if (has_match && child.type() == pugi::node_element && !should_remove &&
        child.attribute("replace").empty()) {
      if (!child.first_child().empty()) {
        for (const char* name : {"incl", "from_env"}) old_child.remove_attribute(name);
      }
      for (pugi::xml_attribute attribute : child.attributes()) old_child.prepend_copy(attribute);
      merge_elements(old_child, child);
      continue;
    }
    if (!should_remove)
      has_match ? target_node.insert_copy_after(child, old_child) : target_node.append_copy(child);
    if (has_match) target_node.remove_child(old_child);
  }
}

class Config {
 public:
  explicit Config(const fs::path& config_path) : root_(load_xml_file(main_document_, config_path)) {
    std::set<fs::path> override_paths;
    for (const fs::path& directory :
         {fs::path(config_path).replace_extension("d"), config_path.parent_path() / "conf.d"}) {
      std::error_code ignored_error;
      for (const auto& entry : fs::directory_iterator(directory, ignored_error)) {
        const fs::path& path = entry.path();
        if (path.filename().string().starts_with('.')) continue;
        if (path.extension() == ".xml" || path.extension() == ".conf") override_paths.insert(path);
      }
    }
    for (const fs::path& path : override_paths) {
      pugi::xml_document document;
      merge_elements(root_, load_xml_file(document, path));
    }
    std::string include_from = get_child_text(root_, "include_from");
    fs::path includes_path =
        config_path.parent_path() / (include_from.empty() ? "/etc/metrika.xml" : include_from);
    if (!include_from.empty() || fs::exists(includes_path))
      load_xml_file(includes_document_, includes_path);
  }

  pugi::xml_node get_root() const { return root_; }

  // Returns the first child of `parent` whose name is in `names`. It searches the direct children
  // first and then the included elements.
  pugi::xml_node find_child(pugi::xml_node parent, const std::set<std::string>& names) const {
    std::vector<pugi::xml_node> containers = {parent, resolve_include(parent)};
    for (pugi::xml_node include_node : parent.children("include"))
      containers.push_back(resolve_include(include_node));
    for (pugi::xml_node container : containers) {
      for (pugi::xml_node child : container.children()) {
        if (names.contains(child.name())) return child;
      }
    }
    return {};
  }

  std::string get_child_text(pugi::xml_node parent, const std::string& name) const {
    pugi::xml_node node = find_child(parent, {name});
    if (const char* value = std::getenv(node.attribute("from_env").value())) return value;
    return std::string(trim_whitespace(
        (resolve_include(node).empty() ? node : resolve_include(node)).text().get()));
  }

 private:
  pugi::xml_node resolve_include(pugi::xml_node node) const {
    pugi::xml_attribute name = node.attribute("incl");
    return name.empty() ? pugi::xml_node()
                        : includes_document_.document_element().child(name.value());
  }

  pugi::xml_document main_document_;
  pugi::xml_document includes_document_;
  pugi::xml_node root_;
};

}  // namespace

Url read_first_node_url(const fs::path& config_path, const std::string& cluster_name) {
  const Config config(config_path);
  pugi::xml_node cluster_node =
      config.find_child(config.find_child(config.get_root(), {"remote_servers"}), {cluster_name});
  pugi::xml_node node = config.find_child(cluster_node, {"shard", "node"});
  if (pugi::xml_node replica = config.find_child(node, {"replica"})) node = replica;

  Url url{
      .scheme = config.get_child_text(config.get_root(), "http_port").empty() ? "https" : "http",
      .host = config.get_child_text(node, "host"),
      .user = config.get_child_text(node, "user")};
  if (url.host.empty()) {
    throw PreconditionError(
        "configuration file {} and its included files define no cluster {} with a host; check "
        "--clickhouse-cluster",
        config_path.string(), cluster_name);
  }
  if (std::string password = config.get_child_text(node, "password"); !password.empty())
    url.password = password;
  std::string port_text = config.get_child_text(config.get_root(), url.scheme + "_port");
  auto [parse_end, error] =
      std::from_chars(port_text.data(), port_text.data() + port_text.size(), url.port);
  if (error != std::errc() || *parse_end != '\0') {
    throw PreconditionError(
        "configuration file {} has no http_port or https_port with a valid port number (got '{}')",
        config_path.string(), port_text);
  }
  return url;
}

}  // namespace shunt::clickhouse

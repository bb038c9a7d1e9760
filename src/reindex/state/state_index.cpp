#include "reindex/state/state_index.h"

#include "base/error.h"
#include "base/sha256.h"
#include "base/strings.h"
#include "reindex/metadata/metadata_converter.h"

namespace shunt::reindex {
namespace {

constexpr std::string_view kStateIndexPrefix = ".shunt-";
constexpr int kStateIndexFormat = 1;
constexpr std::chrono::seconds kHeartbeatTimeout(4);

std::string get_entry_value(const Document& document) {
  return document.source_json.empty() ? "" : json::parse(document.source_json).at("value");
}

}  // namespace

StateIndex::StateIndex(const Cluster& destination, const std::string& job_key)
    : cluster_(destination),
      job_key_(job_key),
      name_(std::string(kStateIndexPrefix) + compute_sha256_hex(job_key).substr(0, 12)),
      run_id_(generate_random_token()),
      reader_(destination),
      writer_(destination) {}

bool StateIndex::exists() const {
  return !cluster_.request_json("GET", build_path(name_) + "/_settings", nullptr, {404}).empty();
}

void StateIndex::create_index() const {
  json body = {
      {"settings", {{"number_of_shards", 1}, {"auto_expand_replicas", "0-1"}}},
      {"mappings", {{"dynamic", false}, {"properties", {{"kind", {{"type", "keyword"}}}}}}}};
  if (cluster_.get_version().is_at_least(7, 7)) body["settings"]["hidden"] = true;
  body = MetadataConverter({.major = 8}, cluster_.get_version())
             .convert_index(body, MetadataConverter::ResourceType::kIndex);
  try {
    cluster_.request_json("PUT", build_path(name_), body);
  } catch (const NonRetryableError&) {
    if (!exists()) throw;
  }
}

int64_t StateIndex::acquire_ownership(int64_t start_time_ms) {
  std::lock_guard lock(ownership_mutex_);
  if (!exists()) create_index();
  const json new_owner = {{"format", kStateIndexFormat},
                          {"subject", job_key_},
                          {"clock", start_time_ms},
                          {"run", run_id_}};
  add_entries("owner", {{"", new_owner.dump()}});
  const StoredValue initial_entry = read_entries(name_, "owner", {""}).front();
  json owner = json::parse(initial_entry.value);
  if (owner.at("format") != kStateIndexFormat) {
    throw PreconditionError(
        "state index {} on {} has format {}, but this version of shunt supports format {}; use the "
        "version that started the job",
        name_, cluster_.get_name(), owner.at("format").dump(), kStateIndexFormat);
  }
  if (owner.at("run") != run_id_) {
    auto has_heartbeat = [&] {
      return read_entries(name_, "owner", {""}).front().revision.version !=
             initial_entry.revision.version;
    };
    bool is_owner_alive =
        !to_plain_string(owner["run"]).empty() && wait_until(has_heartbeat, kHeartbeatTimeout);
    owner["run"] = run_id_;
    if (!is_owner_alive)
      write_entries("owner", {{"", owner.dump()}}, BulkItem::Kind::kReplace,
                    initial_entry.revision);
    if (read_entries(name_, "owner", {""}).front().value != owner.dump()) {
      throw PreconditionError(
          "a shunt process with another journal is running this job and owns state index {} on {}; "
          "stop that process or wait for it to finish",
          name_, cluster_.get_name());
    }
  }
  ownership_ = Ownership::kOwner;
  return owner.at("clock");
}

void StateIndex::write_owner_id(const std::string& run_id) {
  const StoredValue owner_entry = read_entries(name_, "owner", {""}).front();
  json owner = json::parse(owner_entry.value, nullptr, false);
  if (get_or_null(owner, "/run") != run_id_) {
    ownership_ = Ownership::kLost;
    return;
  }
  owner["run"] = run_id;
  write_entries("owner", {{"", owner.dump()}}, BulkItem::Kind::kReplace, owner_entry.revision);
}

void StateIndex::renew_ownership() {
  std::lock_guard lock(ownership_mutex_);
  if (!is_owner()) return;
  if (exists()) {
    write_owner_id(run_id_);
  } else {
    ownership_ = Ownership::kLost;
  }
}

void StateIndex::check_ownership_not_lost() const {
  if (ownership_ != Ownership::kLost) return;
  throw NonRetryableError("another shunt process has acquired or deleted state index {} on {}",
                          name_, cluster_.get_name());
}

void StateIndex::release_ownership() {
  std::lock_guard lock(ownership_mutex_);
  write_owner_id("");
  ownership_ = Ownership::kNone;
}

void StateIndex::delete_index() {
  std::lock_guard lock(ownership_mutex_);
  cluster_.request_json("DELETE", build_path(name_), nullptr, {404});
  ownership_ = Ownership::kNone;
}

bool StateIndex::has_owner() { return exists() && find_values("owner", {""}).front().has_value(); }

void StateIndex::delete_if_orphaned() {
  if (exists() && !has_owner()) delete_index();
}

DocumentKey StateIndex::build_document_key(const std::string& kind, const std::string& key) const {
  return {name_, cluster_.get_version().get_default_type(),
          kind + "-" + compute_sha256_hex(key).substr(0, 32)};
}

std::vector<StateIndex::StoredValue> StateIndex::read_entries(
    const std::string& index_name, const std::string& kind, const std::vector<std::string>& keys) {
  std::deque<DocumentKey> document_keys;
  std::vector<const DocumentKey*> key_pointers;
  for (const std::string& key : keys)
    key_pointers.push_back(&document_keys.emplace_back(build_document_key(kind, key)));
  std::vector<StoredValue> stored_values;
  reader_.get_documents(key_pointers, index_name, 500, {},
                        [&](size_t /*batch_start*/, const Page& page) {
                          for (const Document& document : page.documents)
                            stored_values.push_back({get_entry_value(document), document.revision});
                        });
  return stored_values;
}

void StateIndex::write_entries(const std::string& kind, const std::vector<Entry>& entries,
                               BulkItem::Kind operation, Revision expected_revision) {
  std::deque<DocumentKey> document_keys;
  std::deque<std::string> entry_bodies;
  std::vector<BulkItem> bulk_items;
  for (const auto& [key, value] : entries) {
    bulk_items.push_back(
        {operation, &document_keys.emplace_back(build_document_key(kind, key)),
         entry_bodies.emplace_back(to_display_json({{"kind", kind}, {"value", value}})), "",
         expected_revision});
  }
  std::vector<BulkItemResult> results = writer_.write_items(bulk_items);
  auto rejected_result =
      std::ranges::find(results, BulkItemResult::Kind::kRejected, &BulkItemResult::kind);
  if (rejected_result == results.end()) return;
  throw NonRetryableError("{} rejected a write to state index {}: {}", cluster_.get_name(), name_,
                          rejected_result->error_message);
}

void StateIndex::add_entries(const std::string& kind, const std::vector<Entry>& entries) {
  write_entries(kind, entries, BulkItem::Kind::kCreate);
}

std::vector<std::optional<std::string>> StateIndex::find_values(
    const std::string& kind, const std::vector<std::string>& keys) {
  std::vector<std::optional<std::string>> values;
  for (StoredValue& stored_value : read_entries(name_, kind, keys)) {
    values.push_back(stored_value.value.empty() ? std::nullopt
                                                : std::optional(std::move(stored_value.value)));
  }
  return values;
}

void StateIndex::erase_entries(const std::string& kind, const std::vector<std::string>& keys) {
  std::vector<Entry> entries;
  for (const std::string& key : keys) entries.push_back({key});
  write_entries(kind, entries, BulkItem::Kind::kDelete);
}

DocumentQuery StateIndex::refresh_and_build_query(const std::string& kind) const {
  cluster_.request_json("POST", build_path(name_) + "/_refresh");
  return {.index = name_, .query = {{"term", {{"kind", kind}}}}, .estimated_count = 1000};
}

uint64_t StateIndex::count_entries(const std::string& kind) {
  return reindex::count_documents(cluster_, refresh_and_build_query(kind));
}

void StateIndex::for_each_value(const std::string& kind,
                                const std::function<void(const std::string&)>& visitor) {
  reader_.read_documents(refresh_and_build_query(kind), {}, [&](const Page& page) {
    for (const Document& document : page.documents) visitor(get_entry_value(document));
  });
}

void StateIndex::clear_entries(const std::string& kind) {
  DocumentQuery document_query = refresh_and_build_query(kind);
  document_query.includes_source = false;
  reader_.read_documents(document_query, {}, [&](Page& page) {
    std::vector<BulkItem> bulk_items;
    for (Document& document : page.documents) {
      document.source_key.type = cluster_.get_version().get_default_type();
      bulk_items.push_back({BulkItem::Kind::kDelete, &document.source_key});
    }
    writer_.write_items(bulk_items);
  });
}

void StateIndex::check_no_conflicting_job(const std::string& kind,
                                          const std::vector<std::string>& keys) {
  const json state_indices = cluster_.request_json(
      "GET", build_path(std::string(kStateIndexPrefix) + "*") + "/_settings?expand_wildcards=all");
  for (const auto& [other_index, settings] : state_indices.items()) {
    if (other_index == name_) continue;
    const std::vector<StoredValue> stored_values = read_entries(other_index, kind, keys);
    for (size_t i = 0; i < keys.size(); ++i) {
      if (stored_values[i].value.empty()) continue;
      const json owner = json::parse(read_entries(other_index, "owner", {""}).front().value);
      throw PreconditionError(
          "{} belongs to an unfinished job ({}); finish or abort that job first", keys[i],
          to_plain_string(owner.at("subject")));
    }
  }
}

}  // namespace shunt::reindex

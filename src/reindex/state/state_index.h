#pragma once

#include <atomic>
#include <optional>

#include "reindex/documents/bulk_writer.h"
#include "reindex/documents/document_reader.h"

namespace shunt::reindex {

// A small index at the destination that stores a job's state: the claims on its resources, the
// original values of overridden settings, and the rejected documents. The index name is derived
// from `job_key`, so the same command finds it without the journal. Thread-safe.
class StateIndex {
 public:
  struct Entry {
    std::string key;
    std::string value;
  };

  StateIndex(const Cluster& destination, const std::string& job_key);

  const std::string& get_name() const { return name_; }
  bool exists() const;

  // Makes this process the only owner of the state index, and creates the index if necessary. The
  // owner must call renew_ownership() every second as a heartbeat. Returns the `start_time_ms` of
  // the first owner. Throws PreconditionError if a running process owns the index.
  int64_t acquire_ownership(int64_t start_time_ms);
  void renew_ownership();
  bool is_owner() const { return ownership_ == Ownership::kOwner; }
  // Throws NonRetryableError if another process has acquired or deleted the state index.
  void check_ownership_not_lost() const;
  void release_ownership();
  void delete_index();
  // Returns true if the index exists and has an owner entry. A write that arrives after
  // delete_index() recreates the index without that entry; delete_if_orphaned() deletes such an
  // index.
  bool has_owner();
  void delete_if_orphaned();

  // Adds `entries` of `kind`. An existing entry with the same key is not overwritten.
  void add_entries(const std::string& kind, const std::vector<Entry>& entries);
  // Returns the value for each of `keys`, or std::nullopt for a key that has no entry of `kind`.
  std::vector<std::optional<std::string>> find_values(const std::string& kind,
                                                      const std::vector<std::string>& keys);
  void erase_entries(const std::string& kind, const std::vector<std::string>& keys);
  uint64_t count_entries(const std::string& kind);
  void for_each_value(const std::string& kind,
                      const std::function<void(const std::string&)>& visitor);
  void clear_entries(const std::string& kind);

  // Throws PreconditionError if another job's state index has an entry of `kind` for one of `keys`.
  void check_no_conflicting_job(const std::string& kind, const std::vector<std::string>& keys);

 private:
  enum class Ownership { kNone, kOwner, kLost };
  struct StoredValue {
    std::string value;
    Revision revision;
  };

  DocumentKey build_document_key(const std::string& kind, const std::string& key) const;
  std::vector<StoredValue> read_entries(const std::string& index_name, const std::string& kind,
                                        const std::vector<std::string>& keys);
  void write_entries(const std::string& kind, const std::vector<Entry>& entries,
                     BulkItem::Kind operation, Revision expected_revision = {});
  DocumentQuery refresh_and_build_query(const std::string& kind) const;
  void create_index() const;
  void write_owner_id(const std::string& run_id);

  const Cluster& cluster_;
  const std::string job_key_;
  const std::string name_;
  const std::string run_id_;
  DocumentReader reader_;
  BulkWriter writer_;
  std::mutex ownership_mutex_;
  std::atomic<Ownership> ownership_ = Ownership::kNone;
};

}  // namespace shunt::reindex

#include "reindex/job/document_copier.h"

#include <format>

#include "reindex/job/rejects.h"
#include "reindex/job/transform.h"

namespace shunt::reindex {
namespace {

using DocumentList = std::vector<const Document*>;

class DocumentCopier {
 public:
  DocumentCopier(ReindexContext& context, const UnitSpec& unit_spec, bool is_retry,
                 job::JobContext& job_context)
      : context_(context), unit_spec_(unit_spec), is_retry_(is_retry), job_context_(job_context) {}

  DocumentCounts run() {
    const uint64_t source_count = context_.source_reader.read_documents(
        unit_spec_.document_query, job_context_.get_stop_token(),
        [&](Page& page) { copy_page(page); });
    if (static_cast<int64_t>(source_count) !=
        counts_.written_count + counts_.dropped_count + counts_.rejected_count) {
      throw NonRetryableError(
          "document count mismatch for index {}: the source reported {} documents, but {} were "
          "written, {} dropped and {} rejected",
          unit_spec_.document_query.index, source_count, counts_.written_count,
          counts_.dropped_count, counts_.rejected_count);
    }
    return counts_;
  }

 private:
  // A source document and the existing target document that has the same id.
  struct IdConflict {
    const Document* document;
    Document target_document;
    bool is_identical;
  };

  void copy_page(Page& page) {
    job_context_.throttle_work(page.documents.size());
    transform_page(context_, unit_spec_.source, page);
    std::map<std::string_view, DocumentList> documents_by_target;
    for (const Document& document : page.documents) {
      if (document.is_dropped) {
        ++counts_.dropped_count;
        continue;
      }
      documents_by_target[document.target_key.index].push_back(&document);
      counts_.changed_id_count += document.target_key.id != document.source_key.id ? 1 : 0;
    }
    for (auto& [name, documents] : documents_by_target) {
      job_context_.verify_lease();
      target_ = context_.provisioner.prepare_target(
          build_target_resource(unit_spec_.source, std::string(name)),
          unit_spec_.uses_bulk_load_settings, job_context_);
      target_counts_ = &counts_.counts_by_target[target_.name];
      target_counts_->uuid = target_.uuid;
      target_counts_->source_names.insert(unit_spec_.source.name);
      write_to_target(std::move(documents));
    }
    if (rejections_.empty()) return;
    job_context_.verify_lease();
    context_.state_index.add_entries("rejected", std::exchange(rejections_, {}));
    // If the job ended in the meantime, the write above has recreated the state index. The lease
    // error makes the caller delete it.
    job_context_.verify_lease();
  }

  void write_to_target(DocumentList documents) {
    // After a rollover, a retried create would go to a new backing index without a conflict and
    // duplicate the document. A retry on a multi-index target therefore compares first.
    if (unit_spec_.pass_kind == PassKind::kCopy && !(is_retry_ && target_.index_names.size() > 1)) {
      std::vector<BulkItem> bulk_items;
      bulk_items.reserve(documents.size());
      for (const Document* document : documents)
        bulk_items.push_back({.key = &document->target_key, .source_json = document->source_json});
      documents = send_writes(documents, bulk_items);
    }
    for (int attempt = 0; !documents.empty(); ++attempt) {
      if (attempt == 5) {
        throw RetryableError(
            "version conflicts on target {} persist after {} attempts; another client is writing "
            "to the same documents",
            target_.name, attempt);
      }
      if (attempt > 1) kRequestBackoff.sleep_after_failure(attempt, job_context_.get_stop_token());
      documents = reconcile_documents(documents);
    }
  }

  // Compares `documents` with the target, and writes those that are missing or outdated. Returns
  // the documents whose write had a version conflict and that must be compared again.
  DocumentList reconcile_documents(const DocumentList& documents) {
    DocumentList documents_to_write;
    std::vector<BulkItem> bulk_items;
    std::vector<IdConflict> conflicts;
    std::deque<std::string> source_buffers;
    for_each_target_document(
        context_, target_, documents, job_context_.get_stop_token(),
        [&](auto& document, auto* target_document) {
          if (target_document == nullptr) {
            documents_to_write.push_back(&document);
            bulk_items.push_back(
                {.key = &document.target_key, .source_json = document.source_json});
          } else if (bool is_identical = is_copy_of(document, *target_document, target_);
                     is_identical && !unit_spec_.detects_duplicates) {
            count_as_written();
          } else {
            conflicts.push_back({&document, *target_document, is_identical});
            conflicts.back().target_document.source_json =
                source_buffers.emplace_back(target_document->source_json);
          }
        });

    const std::map<const IdConflict*, DocumentKey> colliding_keys = find_collisions(conflicts);
    const bool may_replace =
        unit_spec_.may_replace && (target_.is_exclusive || context_.options.existing_policy ==
                                                               Options::ExistingPolicy::kOverwrite);
    for (const IdConflict& conflict : conflicts) {
      const Document& document = *conflict.document;
      if (auto collision = colliding_keys.find(&conflict); collision != colliding_keys.end()) {
        reject_document(document,
                        std::format("collision: a source document of {}/{} has the same target id",
                                    collision->second.index, collision->second.type));
      } else if (conflict.is_identical) {
        count_as_written();
      } else if (may_replace) {
        documents_to_write.push_back(&document);
        bulk_items.push_back({BulkItem::Kind::kReplace, &document.target_key, document.source_json,
                              conflict.target_document.source_key.index,
                              conflict.target_document.revision});
      } else {
        reject_document(document,
                        "collision: the destination has a different document with this id");
      }
    }
    return send_writes(documents_to_write, bulk_items);
  }

  // For each of `conflicts` whose target document is the copy of another source document, returns
  // that document's key. Among identical documents, the one with the lowest key is the original.
  std::map<const IdConflict*, DocumentKey> find_collisions(
      const std::vector<IdConflict>& conflicts) {
    std::multimap<std::string, const IdConflict*> conflicts_by_id;
    std::vector<std::string> ids;
    for (const IdConflict& conflict : conflicts)
      conflicts_by_id.emplace(ids.emplace_back(conflict.document->target_key.id), &conflict);
    std::map<const IdConflict*, DocumentKey> colliding_keys;
    for_each_source_document(
        context_, unit_spec_.origin_sources, ids, job_context_.get_stop_token(),
        [&](const Document& other_document) {
          for (auto [it, end] = conflicts_by_id.equal_range(other_document.target_key.id);
               it != end; ++it) {
            const auto& [document, target_document, is_identical] = *it->second;
            if (other_document.target_key.index == document->target_key.index &&
                other_document.target_key.type == document->target_key.type &&
                (is_identical ? other_document.source_key < document->source_key
                              : other_document.source_key != document->source_key) &&
                is_copy_of(other_document, target_document, target_)) {
              colliding_keys.emplace(it->second, other_document.source_key);
            }
          }
        });
    return colliding_keys;
  }

  // Sends `bulk_items`, which correspond to `documents` by index, and counts the results. Returns
  // the documents whose write had a version conflict.
  DocumentList send_writes(const DocumentList& documents, const std::vector<BulkItem>& bulk_items) {
    const std::vector<BulkItemResult> results =
        context_.writer.write_items(bulk_items, job_context_.get_stop_token(), [&] {
          context_.state_index.check_ownership_not_lost();
          job_context_.verify_lease();
        });
    DocumentList conflicting_documents;
    for (size_t i = 0; i < results.size(); ++i) {
      const bool is_create = bulk_items[i].kind == BulkItem::Kind::kCreate;
      if (results[i].kind == BulkItemResult::Kind::kConflict) {
        conflicting_documents.push_back(documents[i]);
      } else if (results[i].kind == BulkItemResult::Kind::kRejected) {
        reject_document(*documents[i], results[i].error_message);
        // After a rejected replacement, the outdated copy remains in the target.
        target_counts_->present_count += is_create ? 0 : 1;
      } else {
        count_as_written();
        ++counts_.change_count;
        target_counts_->count_delta += is_create ? 1 : 0;
      }
    }
    return conflicting_documents;
  }

  void count_as_written() {
    ++counts_.written_count;
    ++target_counts_->present_count;
  }

  void reject_document(const Document& document, const std::string& reason) {
    if (counts_.rejected_count++ == 0) {
      job_context_.log_message(std::format("document {} of index {} was rejected: {:.300}",
                                           document.source_key.id, document.source_key.index,
                                           reason));
    }
    rejections_.push_back({serialize_key(document.source_key), format_rejection(document, reason)});
  }

  ReindexContext& context_;
  const UnitSpec& unit_spec_;
  const bool is_retry_;
  job::JobContext& job_context_;
  DocumentCounts counts_{.pass_number = unit_spec_.pass_number};
  std::vector<StateIndex::Entry> rejections_;
  Target target_;                          // The target that is currently being written.
  TargetCounts* target_counts_ = nullptr;  // The entry for `target_` in `counts_.counts_by_target`.
};

}  // namespace

DocumentCounts copy_documents(ReindexContext& context, const UnitSpec& unit_spec, bool is_retry,
                              job::JobContext& job_context) {
  return DocumentCopier(context, unit_spec, is_retry, job_context).run();
}

DocumentCounts delete_missing_documents(ReindexContext& context, const UnitSpec& unit_spec,
                                        job::JobContext& job_context) {
  DocumentCounts counts{.pass_number = unit_spec.pass_number};
  const std::string& target_name = unit_spec.document_query.index;
  context.destination_reader.read_documents(
      unit_spec.document_query, job_context.get_stop_token(), [&](Page& page) {
        job_context.throttle_work(page.documents.size());
        std::map<DocumentKey, const Document*> orphans;
        std::vector<std::string> ids;
        for (Document& target_document : page.documents) {
          target_document.target_key = {target_name,
                                        context.destination_cluster.get_version().is_at_least(7)
                                            ? ""
                                            : target_document.source_key.type,
                                        target_document.source_key.id,
                                        target_document.source_key.routing,
                                        target_document.source_key.parent};
          orphans[target_document.target_key] = &target_document;
          ids.push_back(target_document.source_key.id);
        }
        for_each_source_document(
            context, unit_spec.origin_sources, ids, job_context.get_stop_token(),
            [&](const Document& source_document) { orphans.erase(source_document.target_key); });
        std::vector<BulkItem> bulk_items;
        for (const auto& [key, target_document] : orphans) {
          bulk_items.push_back({BulkItem::Kind::kDelete,
                                &target_document->target_key,
                                {},
                                target_document->source_key.index});
        }
        for (const BulkItemResult& result : context.writer.write_items(
                 bulk_items, job_context.get_stop_token(), [&] { job_context.verify_lease(); })) {
          if (result.kind != BulkItemResult::Kind::kSucceeded) {
            throw NonRetryableError("cannot delete a document from target {}: {}", target_name,
                                    result.error_message);
          }
          ++counts.change_count;
          --counts.counts_by_target[target_name].count_delta;
        }
      });
  return counts;
}

}  // namespace shunt::reindex

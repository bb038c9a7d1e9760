#include "reindex/job/transform.h"

#include <span>

#include "base/error.h"
#include "base/sha256.h"
#include "reindex/metadata/index_patterns.h"

namespace shunt::reindex {

void transform_page(ReindexContext& context, const Source& source, Page& page) {
  for (Document& document : page.documents) {
    if (document.source_key.type.empty()) document.source_key.type = "_doc";
    document.target_key = document.source_key;
    document.target_key.index = source.name;
  }
  context.get_scripts()->mutate_documents(page);

  const Version& version = context.destination_cluster.get_version();
  const bool preserves_types = version.preserves_types_from(context.source_cluster.get_version());
  const std::string default_type = version.get_default_type();
  for (Document& document : page.documents) {
    const DocumentKey& source_key = document.source_key;
    DocumentKey& target_key = document.target_key;
    if (target_key.index == source.name) {
      target_key.index = source.target_name;
    } else if (!is_valid_index_name(target_key.index)) {
      throw PreconditionError(
          "a mutator sets _index of document {} of {} to '{}', which is not a valid index name; "
          "fix the mutator",
          source_key.id, source_key.index, target_key.index);
    }
    // The id is derived from the source key, because a server-generated id would duplicate the
    // document on a retry.
    if (target_key.id.empty()) {
      target_key.id = compute_sha256_hex(serialize_key(source_key)).substr(0, 24);
    }
    if (!preserves_types || target_key.type.empty()) target_key.type = default_type;
    if (target_key.routing.empty()) target_key.routing = target_key.parent;
    if (version.is_at_least(6)) target_key.parent.clear();
  }
}

ResourceSpec build_target_resource(const Source& source, const std::string& name) {
  bool is_data_stream = source.is_data_stream && name == source.target_name;
  return {is_data_stream ? ResourceSpec::Kind::kDataStream : ResourceSpec::Kind::kDefaultIndex,
          name};
}

void for_each_source_document(ReindexContext& context, const std::vector<Source>& origin_sources,
                              const std::vector<std::string>& ids,
                              const std::stop_token& stop_token,
                              const std::function<void(const Document&)>& visitor) {
  for (const Source& origin_source : origin_sources) {
    DocumentQuery document_query = build_full_query(origin_source);
    // Recent Elasticsearch versions limit the number of ids in a query to `max_result_window`.
    for (size_t batch_start = 0; batch_start < ids.size();
         batch_start += document_query.max_result_window) {
      document_query.estimated_count =
          std::min(document_query.max_result_window, ids.size() - batch_start);
      document_query.query = {
          {"ids",
           {{"values", std::span(ids).subspan(batch_start, document_query.estimated_count)}}}};
      context.source_reader.read_documents(document_query, stop_token, [&](Page& page) {
        transform_page(context, origin_source, page);
        for (const Document& document : page.documents) {
          if (!document.is_dropped) visitor(document);
        }
      });
    }
  }
}

bool is_copy_of(const Document& document, const Document& target_document, const Target& target) {
  return document.target_key.routing == target_document.source_key.routing &&
         (document.source_json == target_document.source_json ||
          (target.rebuilds_source &&
           json::parse(document.source_json) == json::parse(target_document.source_json)));
}

void for_each_target_document(
    ReindexContext& context, const Target& target, const std::vector<const Document*>& documents,
    const std::stop_token& stop_token,
    const std::function<void(const Document&, const Document*)>& visitor) {
  std::vector<const Document*> unmatched_documents = documents;
  for (const std::string& index : target.index_names) {
    if (unmatched_documents.empty()) return;
    std::vector<const DocumentKey*> keys;
    size_t total_bytes = 0;
    for (const Document* document : unmatched_documents) {
      keys.push_back(&document->target_key);
      total_bytes += document->source_json.size();
    }
    auto visit_batch = [&](size_t batch_start, const Page& page) {
      for (const Document& target_document : page.documents) {
        const Document*& document = unmatched_documents[batch_start++];
        if (!target_document.source_json.empty()) {
          visitor(*std::exchange(document, nullptr), &target_document);
        } else if (target_document.revision.version > 0) {
          throw NonRetryableError(
              "index {} on {} has _source disabled, so the copied documents cannot be verified",
              index, context.destination_cluster.get_name());
        }
      }
    };
    context.destination_reader.get_documents(keys, index, total_bytes / unmatched_documents.size(),
                                             stop_token, visit_batch);
    std::erase(unmatched_documents, nullptr);
  }
  for (const Document* document : unmatched_documents) visitor(*document, nullptr);
}

}  // namespace shunt::reindex

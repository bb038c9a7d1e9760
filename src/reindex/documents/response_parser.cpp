#include "reindex/documents/response_parser.h"

#include <simdjson.h>

#include <algorithm>

#include "base/strings.h"
#include "reindex/client/cluster.h"

namespace shunt::reindex {
namespace {

namespace lazy = simdjson::ondemand;

template <typename Visitor>
void for_each_member(lazy::object object, Visitor visitor) {
  for (lazy::field field : object) {
    std::string_view key = field.unescaped_key();
    visitor(key, field.value());
  }
}

template <typename Visitor>
void parse_response(std::string& response_body, Visitor visitor) {
  response_body.reserve(response_body.size() + simdjson::SIMDJSON_PADDING);
  try {
    lazy::parser parser;
    lazy::document document =
        parser.iterate(response_body.data(), response_body.size(), response_body.capacity());
    for_each_member(document.get_object(), visitor);
  } catch (const simdjson::simdjson_error& error) {
    throw RetryableError("cannot parse the cluster's JSON response: {}", error.what());
  }
}

json to_json_value(lazy::value value) {
  return json::parse(std::string_view(simdjson::to_json_string(value)));
}

// Replaces the line breaks of `source_json`, a view into `response_body`, with spaces, because a
// line break terminates a document in a bulk request. In JSON, a line break can occur only between
// tokens, so the value does not change.
std::string_view replace_line_breaks(std::string& response_body, std::string_view source_json) {
  source_json = source_json.substr(0, source_json.rfind('}') + 1);
  if (source_json.contains('\n')) {
    char* source_begin = response_body.data() + (source_json.data() - response_body.data());
    std::replace(source_begin, source_begin + source_json.size(), '\n', ' ');
  }
  return source_json;
}

void parse_hit(std::string& response_body, lazy::object hit, Document& document) {
  for_each_member(hit, [&](std::string_view key, lazy::value value) {
    if (key == "_source") {
      document.source_json =
          replace_line_breaks(response_body, value.get_object().value().raw_json());
    } else if (key == "_id") {
      document.source_key.id = std::string_view(value);
    } else if (key == "_index") {
      document.source_key.index = std::string_view(value);
    } else if (key == "_routing") {
      document.source_key.routing = std::string_view(value);
    } else if (key == "_type") {
      if (!value.is_null()) document.source_key.type = std::string_view(value);
    } else if (key == "_parent") {
      document.source_key.parent = std::string_view(value);
    } else if (key == "_seq_no") {
      document.revision.seq_no = value;
    } else if (key == "_primary_term") {
      document.revision.primary_term = value;
    } else if (key == "_version") {
      document.revision.version = value;
    } else if (key == "fields") {  // Version 1.x returns _routing and _parent in this object.
      parse_hit(response_body, value, document);
    } else if (key == "error") {
      throw RetryableError("cannot read document {} of index {}: {}", document.source_key.id,
                           document.source_key.index, format_error(to_json_value(value)));
    }
  });
}

void parse_hits(Page& page, lazy::array hits) {
  for (lazy::object hit : hits) parse_hit(page.buffers.front(), hit, page.documents.emplace_back());
}

}  // namespace

SearchResponse parse_search_response(std::string response_body) {
  SearchResponse response;
  bool has_total = false;
  auto parse_total_hits = [&](lazy::value total_hits) {
    response.total_hits = total_hits.type() == lazy::json_type::object
                              ? uint64_t(total_hits["value"])
                              : uint64_t(total_hits);
    has_total = true;
  };
  parse_response(response.page.buffers.emplace_back(std::move(response_body)),
                 [&](std::string_view key, lazy::value value) {
                   if (key == "_scroll_id") {
                     response.scroll_id = std::string_view(value);
                   } else if (key == "timed_out" || key == "_shards") {
                     response.shard_status[std::string(key)] = to_json_value(value);
                   } else if (key == "hits") {
                     for_each_member(value, [&](std::string_view hits_key, lazy::value member) {
                       if (hits_key == "total") parse_total_hits(member);
                       if (hits_key == "hits") parse_hits(response.page, member);
                     });
                   }
                 });
  if (!has_total) throw RetryableError("the search response has no hits.total field");
  return response;
}

Page parse_multi_get_response(std::string response_body) {
  Page page;
  parse_response(page.buffers.emplace_back(std::move(response_body)),
                 [&](std::string_view key, lazy::value value) {
                   if (key == "docs") parse_hits(page, value);
                 });
  return page;
}

std::vector<BulkItemResponse> parse_bulk_response(std::string response_body) {
  std::vector<BulkItemResponse> item_responses;
  auto parse_item = [&](std::string_view /*action*/, lazy::value item) {
    BulkItemResponse& item_response = item_responses.emplace_back();
    for_each_member(item, [&](std::string_view key, lazy::value value) {
      if (key == "status") item_response.status = static_cast<int>(int64_t(value));
      if (key == "error") item_response.error_message = format_error(to_json_value(value));
    });
  };
  parse_response(response_body, [&](std::string_view key, lazy::value value) {
    if (key != "items") return;
    for (lazy::object item : value.get_array()) for_each_member(item, parse_item);
  });
  return item_responses;
}

}  // namespace shunt::reindex

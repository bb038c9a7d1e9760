#pragma once

#include <string>
#include <utility>

namespace shunt::reindex {

// The product and version of a cluster, which determine its API dialect.
struct Version {
  bool is_opensearch = false;
  int major = 0;
  int minor = 0;

  // Returns true if the cluster has the API of Elasticsearch `es_major`.`es_minor` or later. Every
  // OpenSearch version counts as Elasticsearch 7.10, from which it was forked.
  bool is_at_least(int es_major, int es_minor = 0) const {
    return (is_opensearch ? std::pair(7, 10) : std::pair(major, minor)) >=
           std::pair(es_major, es_minor);
  }

  // Returns the mapping type for documents that have no type or whose types are merged. Returns an
  // empty string if this version has no mapping types.
  std::string get_default_type() const {
    return is_at_least(7) ? "" : is_at_least(6, 2) ? "_doc" : "doc";
  }
  // Returns true if documents copied from `source_version` keep their mapping types in this
  // version.
  bool preserves_types_from(const Version& source_version) const {
    return !is_at_least(7) && !source_version.is_at_least(7) &&
           (!is_at_least(6) || source_version.is_at_least(6));
  }

  std::string to_string() const {
    return (is_opensearch ? "OpenSearch " : "Elasticsearch ") + std::to_string(major) + "." +
           std::to_string(minor);
  }
};

}  // namespace shunt::reindex

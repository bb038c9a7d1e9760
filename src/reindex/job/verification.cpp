#include "reindex/job/verification.h"

#include <format>
#include <functional>
#include <random>

#include "base/parallel.h"
#include "base/strings.h"
#include "reindex/job/transform.h"

namespace shunt::reindex {
namespace {

constexpr size_t kSampleSize = 200;
constexpr size_t kMaxSampledSources = 40;

std::vector<int64_t> count_source_documents(const Cluster& cluster,
                                            const std::vector<Source>& sources) {
  std::vector<int64_t> counts(sources.size());
  run_in_parallel(sources.size(), kRequestParallelism, [&](size_t i) {
    counts[i] = static_cast<int64_t>(count_documents(cluster, build_full_query(sources[i])));
  });
  return counts;
}

void compare_target_counts(ReindexContext& context, const DocumentCounts& expected_counts,
                           VerificationResult& result) {
  const std::vector<std::pair<std::string, TargetCounts>> targets(
      expected_counts.counts_by_target.begin(), expected_counts.counts_by_target.end());
  std::mutex mutex;
  run_in_parallel(targets.size(), kRequestParallelism, [&](size_t i) {
    const auto& [name, target_counts] = targets[i];
    const Target target = context.provisioner.inspect_target(name);
    if (!target_counts.uuid.empty() && target.uuid != target_counts.uuid) {
      throw NonRetryableError(
          "index {} was deleted and recreated while the job was running; abort the job and start a "
          "new one",
          name);
    }
    const int64_t count_difference =
        static_cast<int64_t>(count_documents(context.destination_cluster, {name})) -
        target_counts.present_count;
    std::lock_guard lock(mutex);
    if (count_difference > 0 && target.is_exclusive) result.extra_counts[name] = count_difference;
    if (count_difference < 0) result.missing_counts[name] = -count_difference;
  });
}

void compare_sample(ReindexContext& context, const Source& source, size_t sample_size,
                    const DocumentCounts& expected_counts, VerificationResult& result) {
  Page page = context.source_reader.sample_documents(build_full_query(source), sample_size);
  transform_page(context, source, page);
  result.sampled_count += page.documents.size();
  std::map<std::string, std::vector<const Document*>> documents_by_target;
  for (const Document& document : page.documents) {
    if (!document.is_dropped) documents_by_target[document.target_key.index].push_back(&document);
  }
  for (const auto& [name, documents] : documents_by_target) {
    const Target target = expected_counts.counts_by_target.contains(name)
                              ? context.provisioner.inspect_target(name)
                              : Target{name};
    for_each_target_document(
        context, target, documents, {},
        [&](const Document& document, const Document* target_document) {
          if ((target_document != nullptr && is_copy_of(document, *target_document, target)) ||
              context.state_index.find_values("rejected", {serialize_key(document.source_key)})
                  .front()
                  .has_value()) {
            return;
          }
          result.sample_mismatch = std::format(
              "document {} of {} {} {}", document.source_key.id, document.source_key.index,
              target_document != nullptr ? "differs in" : "is missing from", target.name);
        });
  }
}

}  // namespace

std::string VerificationResult::format_discrepancies() const {
  std::vector<std::string> discrepancies;
  if (unaccounted_count != 0) {
    discrepancies.push_back(std::format("the source has {} {} than were read",
                                        format_plural(std::abs(unaccounted_count), "document"),
                                        unaccounted_count > 0 ? "more" : "fewer"));
  }
  for (const auto& [name, document_count] : extra_counts) {
    discrepancies.push_back(std::format("{} has {} that the source does not have", name,
                                        format_plural(document_count, "document")));
  }
  for (const auto& [name, document_count] : missing_counts) {
    discrepancies.push_back(std::format("{} has {} fewer than were written", name,
                                        format_plural(document_count, "document")));
  }
  if (sample_mismatch) discrepancies.push_back(*sample_mismatch);
  discrepancies.resize(std::min<size_t>(discrepancies.size(), 10));
  return join_strings(discrepancies, "; ");
}

VerificationResult verify_copy(ReindexContext& context, const std::vector<Source>& sources,
                               const DocumentCounts& expected_counts) {
  VerificationResult result;
  auto compare_counts = [&] {
    const std::vector<int64_t> source_counts =
        count_source_documents(context.source_cluster, sources);
    result.source_document_count = std::ranges::fold_left(source_counts, int64_t{0}, std::plus());
    result.rejected_count = static_cast<int64_t>(context.state_index.count_entries("rejected"));
    result.unaccounted_count = result.source_document_count - expected_counts.written_count -
                               expected_counts.dropped_count - result.rejected_count;
    compare_target_counts(context, expected_counts, result);
  };
  auto compare_samples = [&] {
    std::vector<Source> sampled_sources;
    std::ranges::sample(sources, std::back_inserter(sampled_sources), kMaxSampledSources,
                        std::mt19937(std::random_device()()));
    for (const Source& source : sampled_sources) {
      compare_sample(context, source, kSampleSize / sampled_sources.size(), expected_counts,
                     result);
    }
  };
  run_in_parallel(
      2, [&](size_t task_index) { task_index == 0 ? compare_counts() : compare_samples(); });
  return result;
}

DocumentCounts compute_expected_counts(ReindexContext& context,
                                       const std::vector<Source>& sources) {
  DocumentCounts expected_counts;
  const std::vector<int64_t> counts = count_source_documents(context.source_cluster, sources);
  for (size_t i = 0; i < sources.size(); ++i) {
    expected_counts.merge(
        {.written_count = counts[i],
         .counts_by_target = {{sources[i].target_name,
                               {.present_count = counts[i], .source_names = {sources[i].name}}}}});
  }
  return expected_counts;
}

}  // namespace shunt::reindex

#include "reindex/metadata/metadata_converter.h"

#include <gmock/gmock.h>

#include "unit/exception_message.h"

namespace shunt::reindex {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr Version kElasticsearch1{false, 1, 7};
constexpr Version kElasticsearch2{false, 2, 4};
constexpr Version kElasticsearch6{false, 6, 8};
constexpr Version kElasticsearch8{false, 8, 15};
constexpr Version kOpenSearch3{true, 3, 5};

json convert_field_json(const char* field, Version source_version, Version destination_version) {
  return convert_mapping({{"properties", {{"f", json::parse(field)}}}}, source_version,
                         destination_version)["properties"]["f"];
}

json convert_index_json(const char* body, Version source_version, Version destination_version) {
  return MetadataConverter(source_version, destination_version)
      .convert_index(json::parse(body), MetadataConverter::ResourceType::kIndex);
}

TEST(MappingConversion, StringTypeConvertsToAndFromTextOrKeyword) {
  EXPECT_EQ(convert_field_json(R"({"type":"string","analyzer":"english","store":"yes"})",
                               kElasticsearch2, kElasticsearch8),
            R"({"type":"text","analyzer":"english","store":true})"_json);
  EXPECT_EQ(convert_field_json(R"({"type":"string","index":"not_analyzed"})", kElasticsearch2,
                               kElasticsearch8),
            R"({"type":"keyword"})"_json);
  EXPECT_EQ(
      convert_field_json(R"({"type":"string","index":"no"})", kElasticsearch2, kElasticsearch8),
      R"({"type":"text","index":false})"_json);
  EXPECT_EQ(convert_field_json(R"({"type":"keyword"})", kElasticsearch8, kElasticsearch2),
            R"({"type":"string","index":"not_analyzed"})"_json);
}

TEST(MappingConversion, MultiFieldConvertsToFieldWithSubfields) {
  EXPECT_EQ(convert_field_json(R"({"type":"multi_field","fields":{"f":{"type":"string"},
                         "raw":{"type":"string","index":"not_analyzed"}}})",
                               kElasticsearch1, kOpenSearch3),
            R"({"type":"text","fields":{"raw":{"type":"keyword"}}})"_json);
}

TEST(MappingConversion, JodaDateFormatConvertsToEquivalentJavaFormat) {
  EXPECT_EQ(convert_field_json(
                R"({"type":"date","format":"dateOptionalTime||YYYY-MM-dd'Y'HH:mmZZ||xxxx-ww"})",
                kElasticsearch6, kElasticsearch8)["format"],
            "date_optional_time||yyyy-MM-dd'Y'HH:mmXXX||YYYY-ww");
}

TEST(MappingConversion, FieldNamedLikeRemovedParameterIsPreserved) {
  const char* object_field = R"({"properties":{"path":{"type":"long"},"boost":{"type":"long"}}})";
  EXPECT_EQ(convert_field_json(object_field, kElasticsearch1, kElasticsearch8),
            json::parse(object_field));
}

TEST(MappingConversion, MultipleTypesArePreservedOrMergedByDestinationVersion) {
  const char* two_type_index = R"({"mappings":{"a":{"properties":{"x":{"type":"long"}}},
                                    "b":{"properties":{"y":{"type":"long"}}}}})";
  const json merged_mapping = R"({"properties":{"x":{"type":"long"},"y":{"type":"long"}}})"_json;

  EXPECT_EQ(convert_index_json(two_type_index, kElasticsearch1, kElasticsearch2)["mappings"],
            json::parse(two_type_index)["mappings"]);
  EXPECT_EQ(convert_index_json(two_type_index, kElasticsearch2, kElasticsearch6)["mappings"],
            (json{{"_doc", merged_mapping}}));
  EXPECT_EQ(convert_index_json(two_type_index, kElasticsearch2, kOpenSearch3)["mappings"],
            merged_mapping);
}

TEST(MappingConversion, ConflictingFieldDefinitionsThrowPreconditionError) {
  const char* two_type_index = R"({"mappings":{"a":{"properties":{"x":{"type":"long"}}},
                                    "b":{"properties":{"x":{"type":"date"}}}}})";
  EXPECT_THAT(get_exception_message<PreconditionError>(
                  [&] { convert_index_json(two_type_index, kElasticsearch1, kElasticsearch8); }),
              HasSubstr("x.type"));
}

TEST(SettingsConversion, ClusterSpecificSettingsAreOmittedAndReported) {
  MetadataConverter converter(kElasticsearch8, kOpenSearch3);
  const json body = R"({"settings":{"index":{"uuid":"u","number_of_shards":3,
      "blocks":{"write":"true"},"lifecycle":{"name":"hot"}}}})"_json;

  EXPECT_EQ(converter.convert_index(body, MetadataConverter::ResourceType::kIndex)["settings"],
            R"({"index.number_of_shards":"3"})"_json);
  EXPECT_THAT(converter.get_omitted_settings(),
              ElementsAre("index.blocks.write", "index.lifecycle.name"));
}

TEST(TemplateConversion, IndexPatternsUseDestinationSyntaxOrThrowIfUnsupported) {
  EXPECT_EQ(MetadataConverter(kElasticsearch2, kElasticsearch8)
                .convert_legacy_template({{"template", "a*"}})["index_patterns"],
            json::array({"a*"}));
  MetadataConverter downgrade_converter(kElasticsearch6, kElasticsearch2);
  EXPECT_EQ(downgrade_converter.convert_legacy_template({{"index_patterns", {"a*"}}})["template"],
            "a*");
  EXPECT_THROW(
      downgrade_converter.convert_legacy_template({{"index_patterns", json::array({"a*", "b*"})}}),
      PreconditionError);
  EXPECT_THROW(downgrade_converter.convert_composable_template(json::object()), PreconditionError);
}

}  // namespace
}  // namespace shunt::reindex

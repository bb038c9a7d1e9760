#include "sharding/backup/dump_file.h"

#include <gmock/gmock.h>

#include "unit/temp_directory.h"

namespace shunt::sharding::backup {
namespace {

TEST(RowBuffer, RoundTripsRowsAndThrowsOnTruncatedInput) {
  for (size_t value_size : {0, 1, 126, 127, 128, 16'382, 16'383, 3'000'000}) {
    const std::string value(value_size, '\x80');
    const std::vector<std::optional<std::string_view>> fields = {std::nullopt, "", value};
    RowBuffer rows;
    rows.append_row(fields);
    rows.append_row(fields);
    std::vector<std::optional<std::string_view>> decoded_fields(fields.size(), "stale");
    EXPECT_EQ(rows.read_row(rows.read_row(0, decoded_fields), decoded_fields),
              rows.get_bytes().size());
    EXPECT_TRUE(decoded_fields == fields) << value_size;
    const RowBuffer truncated_rows(rows.get_bytes().substr(0, rows.get_bytes().size() / 2 - 1));
    EXPECT_THROW(truncated_rows.read_row(0, decoded_fields), NonRetryableError);
  }
}

TEST(DumpReader, RejectsFileTruncatedOrCorruptedAtAnyOffset) {
  const TempDirectory directory;
  const std::string path = directory.get_path("dump");
  DumpManifest manifest;
  manifest.tables = {{.name = "t", .shard_checksums = {{ShardId{3}, {.checksum = {2, 7}}}}}};
  {
    DumpWriter writer(path);
    for (const char* row : {"\2a", "\2b"}) writer.write_block({0, ShardId{3}, 1}, row);
    writer.commit(manifest);
  }
  const DumpReader reader(path);
  reader.verify_integrity({});
  EXPECT_EQ(reader.read_rows(*reader.find_block(reader.find_block(0)->end_offset)).get_bytes(),
            "\2b");

  const std::string file_bytes = directory.read_file("dump");
  for (size_t offset = 0; offset < file_bytes.size(); ++offset) {
    std::string corrupted_bytes = file_bytes;
    corrupted_bytes[offset] ^= 1;
    for (const std::string& bytes : {file_bytes.substr(0, offset), corrupted_bytes}) {
      directory.write_file("dump", bytes);
      EXPECT_THROW(DumpReader(path).verify_integrity({}), PreconditionError) << offset;
    }
  }
}

}  // namespace
}  // namespace shunt::sharding::backup

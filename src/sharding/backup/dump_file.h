#pragma once

#include <mutex>

#include "base/file_descriptor.h"
#include "sharding/backup/dump_manifest.h"

// A dump file consists of a magic string, a format version, blocks of rows, the manifest as a final
// block, and the offset of that block. Each block is compressed independently and has a checksum.
namespace shunt::sharding::backup {

// A sequence of serialized rows from one table on one shard.
class RowBuffer {
 public:
  RowBuffer() = default;
  explicit RowBuffer(std::string bytes) : bytes_(std::move(bytes)) {}

  void append_row(mysql::Connection::Fields fields);
  // Decodes the row at byte `offset` into `fields` and returns the offset of the next row. Throws
  // NonRetryableError if the row is truncated.
  size_t read_row(size_t offset, std::span<std::optional<std::string_view>> fields) const;

  const std::string& get_bytes() const { return bytes_; }
  void clear() { bytes_.clear(); }

 private:
  std::string bytes_;
};

struct DumpBlock {
  uint32_t table_index = 0;  // An index into DumpManifest::tables.
  ShardId shard{};
  uint32_t row_count = 0;
  uint64_t offset = 0;  // The block's byte offset in the file, which is never 0.
  uint64_t end_offset = 0;
};

// Writes a dump file. It is renamed to `path` only when it is complete and synced to disk.
// Thread-safe. Methods throw NonRetryableError on I/O errors.
class DumpWriter {
 public:
  explicit DumpWriter(std::string path);  // Throws PreconditionError if `path` exists.
  DumpWriter(const DumpWriter&) = delete;
  ~DumpWriter();

  void write_block(const DumpBlock& block, std::string_view bytes);
  // Writes `manifest`, syncs the file and renames it to its final path. Returns the file size in
  // bytes.
  uint64_t commit(const DumpManifest& manifest);

 private:
  void append_bytes(std::string_view bytes);

  const std::string path_;
  std::string partial_path_;
  FileDescriptor file_;
  std::mutex mutex_;
  uint64_t file_size_ = 0;
};

// Reads a dump file. Thread-safe. Throws PreconditionError if the file is unreadable or corrupt.
class DumpReader {
 public:
  explicit DumpReader(std::string path);

  const DumpManifest& get_manifest() const { return manifest_; }
  // Reads the entire file and verifies each block's checksum and the total row count.
  void verify_integrity(const std::stop_token& stop_token) const;

  // Returns the block at `offset`, or the first block if `offset` is 0. Returns nullopt if `offset`
  // is the end of the last row block.
  std::optional<DumpBlock> find_block(uint64_t offset) const;
  RowBuffer read_rows(const DumpBlock& block) const;

 private:
  [[noreturn]] void throw_corruption_error(uint64_t offset) const;
  std::string read_bytes(uint64_t offset, uint64_t size) const;
  DumpBlock read_block_header(uint64_t offset) const;
  std::string read_verified_block(const DumpBlock& block) const;
  std::string decompress_block(const DumpBlock& block) const;

  const std::string path_;
  FileDescriptor file_;
  uint64_t file_size_ = 0;
  uint64_t manifest_offset_ = 0;
  DumpManifest manifest_;
};

}  // namespace shunt::sharding::backup

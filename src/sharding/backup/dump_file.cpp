#include "sharding/backup/dump_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <zstd.h>

#include <cstring>
#include <filesystem>

#include "base/strings.h"

namespace shunt::sharding::backup {
namespace {

constexpr std::string_view kFileMagic = "shunt dump\n\x1a";
constexpr std::string_view kTrailerMagic = "dump end";
constexpr uint32_t kDumpFormatVersion = 1;
constexpr uint64_t kFirstBlockOffset = kFileMagic.size() + 4;
constexpr uint64_t kTrailerBytes = 8 + kTrailerMagic.size();
// A block header has the table index, shard id and row count (4 bytes each) and the compressed size
// (8 bytes). The last 4 bytes of a block are the CRC of its other bytes plus its file offset.
constexpr uint64_t kBlockHeaderBytes = 20;
constexpr uint64_t kChecksumBytes = 4;
constexpr uint64_t kMaxBlockBytes = uint64_t{4} << 30;
constexpr int kCompressionLevel = 1;

std::string encode_little_endian(uint64_t value, size_t byte_count) {
  std::string bytes;
  for (; bytes.size() < byte_count; value >>= 8) bytes += static_cast<char>(value);
  return bytes;
}

uint64_t decode_little_endian(std::string_view bytes, size_t offset, size_t byte_count) {
  uint64_t value = 0;
  while (byte_count-- > 0)
    value = value << 8 | static_cast<unsigned char>(bytes[offset + byte_count]);
  return value;
}

}  // namespace

// Each value is prefixed with its length plus one, encoded as a base-128 varint. A prefix of 0
// means NULL.
void RowBuffer::append_row(mysql::Connection::Fields fields) {
  for (const auto& field : fields) {
    uint64_t length_prefix = field ? field->size() + 1 : 0;
    for (; length_prefix >= 0x80; length_prefix >>= 7)
      bytes_ += static_cast<char>(length_prefix | 0x80);
    bytes_ += static_cast<char>(length_prefix);
    if (field) bytes_ += *field;
  }
}

size_t RowBuffer::read_row(size_t offset, std::span<std::optional<std::string_view>> fields) const {
  for (auto& field : fields) {
    uint64_t length_prefix = 0;
    bool has_more_bytes = true;
    for (int shift = 0; has_more_bytes && shift < 64 && offset < bytes_.size();
         shift += 7, ++offset) {
      length_prefix |= static_cast<uint64_t>(bytes_[offset] & 0x7F) << shift;
      has_more_bytes = (bytes_[offset] & 0x80) != 0;
    }
    if (has_more_bytes || length_prefix > bytes_.size() - offset + 1)
      throw NonRetryableError("a row in the dump file is truncated at byte {} of its block",
                              offset);
    field.reset();
    if (length_prefix != 0)
      offset += field.emplace(bytes_.data() + offset, length_prefix - 1).size();
  }
  return offset;
}

DumpWriter::DumpWriter(std::string path) : path_(std::move(path)) {
  if (access(path_.c_str(), F_OK) == 0)
    throw PreconditionError("the dump file {} already exists; specify a new path", path_);
  const std::string partial_path = path_ + ".partial";
  file_ =
      FileDescriptor(open(partial_path.c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
  if (file_.get() < 0)
    throw PreconditionError("cannot open {} for writing: {}", partial_path, std::strerror(errno));
  if (flock(file_.get(), LOCK_EX | LOCK_NB) != 0)
    throw PreconditionError(
        "{} is locked by another dump process; wait for it or specify another path", partial_path);
  if (ftruncate(file_.get(), 0) != 0) {
    throw PreconditionError("cannot truncate {}: {}", partial_path, std::strerror(errno));
  }
  partial_path_ = partial_path;
  append_bytes(std::string(kFileMagic) + encode_little_endian(kDumpFormatVersion, 4));
}

DumpWriter::~DumpWriter() {
  if (!partial_path_.empty()) unlink(partial_path_.c_str());
}

void DumpWriter::append_bytes(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written_bytes = write(file_.get(), bytes.data(), bytes.size());
    if (written_bytes < 0)
      throw NonRetryableError("cannot write {}: {}", partial_path_, std::strerror(errno));
    bytes.remove_prefix(written_bytes);
    file_size_ += written_bytes;
  }
}

void DumpWriter::write_block(const DumpBlock& block, std::string_view bytes) {
  if (bytes.size() > kMaxBlockBytes)
    throw NonRetryableError(
        "a row from shard {} makes a block of {} bytes, which exceeds the 4 GiB limit; exclude its "
        "table with --skip",
        block.shard, bytes.size());
  std::string block_bytes(kBlockHeaderBytes + ZSTD_compressBound(bytes.size()), '\0');
  const size_t compressed_size =
      ZSTD_compress(&block_bytes[kBlockHeaderBytes], block_bytes.size() - kBlockHeaderBytes,
                    bytes.data(), bytes.size(), kCompressionLevel);
  if (ZSTD_isError(compressed_size) != 0)
    throw NonRetryableError("cannot compress a block of {} bytes for {}: {}", bytes.size(), path_,
                            ZSTD_getErrorName(compressed_size));
  block_bytes.resize(kBlockHeaderBytes + compressed_size);
  block_bytes.replace(0, kBlockHeaderBytes,
                      encode_little_endian(block.table_index, 4) +
                          encode_little_endian(std::to_underlying(block.shard), 4) +
                          encode_little_endian(block.row_count, 4) +
                          encode_little_endian(compressed_size, 8));
  const uint64_t crc = mysql::compute_crc32(block_bytes);
  const std::lock_guard lock(mutex_);
  append_bytes(block_bytes.append(encode_little_endian(crc + file_size_, kChecksumBytes)));
}

uint64_t DumpWriter::commit(const DumpManifest& manifest) {
  const uint64_t offset = file_size_;
  write_block({}, manifest.serialize());
  append_bytes(encode_little_endian(offset, 8).append(kTrailerMagic));
  const auto directory_path = std::filesystem::absolute(path_).parent_path();
  const FileDescriptor directory(open(directory_path.c_str(), O_RDONLY | O_CLOEXEC));
  if (fsync(file_.get()) != 0 || rename(partial_path_.c_str(), path_.c_str()) != 0 ||
      fsync(directory.get()) != 0) {
    throw NonRetryableError("cannot sync {} and rename it to {}: {}", partial_path_, path_,
                            std::strerror(errno));
  }
  partial_path_.clear();
  return file_size_;
}

DumpReader::DumpReader(std::string path) : path_(std::move(path)) {
  std::error_code error;
  file_size_ = std::filesystem::file_size(path_, error);
  if (error)
    throw PreconditionError("cannot get the size of the dump file {}: {}", path_, error.message());
  file_ = FileDescriptor(open(path_.c_str(), O_RDONLY | O_CLOEXEC));
  if (file_.get() < 0)
    throw PreconditionError("cannot open the dump file {}: {}", path_, std::strerror(errno));
  if (!kFileMagic.starts_with(read_bytes(0, std::min(file_size_, kFileMagic.size())))) {
    throw PreconditionError("{} is not a dump file; specify a file written by `shunt shards dump`",
                            path_);
  }
  const bool has_minimum_size = file_size_ >= kFirstBlockOffset + kTrailerBytes;
  if (const uint64_t format_version =
          has_minimum_size ? decode_little_endian(read_bytes(kFileMagic.size(), 4), 0, 4) : 0;
      has_minimum_size && format_version != kDumpFormatVersion) {
    throw PreconditionError(
        "{} has format version {}, but this release supports version {}; upgrade shunt", path_,
        format_version, kDumpFormatVersion);
  }
  const std::string trailer =
      has_minimum_size ? read_bytes(file_size_ - kTrailerBytes, kTrailerBytes) : "";
  if (!trailer.ends_with(kTrailerMagic)) {
    throw PreconditionError(
        "the dump file {} is truncated: its trailer is missing. Copy the file again or create a "
        "new dump",
        path_);
  }
  manifest_offset_ = decode_little_endian(trailer, 0, 8);
  const DumpBlock manifest_block = read_block_header(manifest_offset_);
  if (manifest_block.end_offset != file_size_ - kTrailerBytes)
    throw_corruption_error(manifest_block.offset);
  manifest_ = DumpManifest::deserialize(decompress_block(manifest_block));
}

void DumpReader::throw_corruption_error(uint64_t offset) const {
  throw PreconditionError(
      "the dump file {} is corrupt at or after byte {}. Copy the file again or create a new dump",
      path_, std::min(offset, file_size_ - kTrailerBytes));
}

std::string DumpReader::read_bytes(uint64_t offset, uint64_t size) const {
  if (offset > file_size_ || size > file_size_ - offset) throw_corruption_error(offset);
  std::string bytes(size, '\0');
  for (uint64_t total_bytes_read = 0; total_bytes_read < size;) {
    const ssize_t bytes_read = pread(file_.get(), &bytes[total_bytes_read], size - total_bytes_read,
                                     static_cast<off_t>(offset + total_bytes_read));
    if (bytes_read < 0)
      throw PreconditionError("cannot read the dump file {} at byte {}: {}", path_,
                              offset + total_bytes_read, std::strerror(errno));
    if (bytes_read == 0) throw_corruption_error(offset);
    total_bytes_read += bytes_read;
  }
  return bytes;
}

DumpBlock DumpReader::read_block_header(uint64_t offset) const {
  const std::string header = read_bytes(offset, kBlockHeaderBytes);
  auto decode_uint32 = [&](size_t field_offset) {
    return static_cast<uint32_t>(decode_little_endian(header, field_offset, 4));
  };
  const uint64_t compressed_size = decode_little_endian(header, 12, 8);
  if (compressed_size > ZSTD_compressBound(kMaxBlockBytes)) throw_corruption_error(offset);
  return {decode_uint32(0), static_cast<ShardId>(decode_uint32(4)), decode_uint32(8), offset,
          offset + kBlockHeaderBytes + compressed_size + kChecksumBytes};
}

std::string DumpReader::read_verified_block(const DumpBlock& block) const {
  std::string block_bytes = read_bytes(block.offset, block.end_offset - block.offset);
  const size_t checksum_offset = block_bytes.size() - kChecksumBytes;
  if (!block_bytes.ends_with(encode_little_endian(
          mysql::compute_crc32({block_bytes.data(), checksum_offset}) + block.offset,
          kChecksumBytes))) {
    throw_corruption_error(block.offset);
  }
  block_bytes.resize(checksum_offset);
  return block_bytes;
}

std::string DumpReader::decompress_block(const DumpBlock& block) const {
  const std::string block_bytes = read_verified_block(block);
  const std::string_view compressed_bytes = std::string_view(block_bytes).substr(kBlockHeaderBytes);
  const uint64_t uncompressed_size =
      ZSTD_getFrameContentSize(compressed_bytes.data(), compressed_bytes.size());
  if (uncompressed_size > kMaxBlockBytes) throw_corruption_error(block.offset);
  std::string bytes(uncompressed_size, '\0');
  if (ZSTD_decompress(bytes.data(), uncompressed_size, compressed_bytes.data(),
                      compressed_bytes.size()) != uncompressed_size) {
    throw_corruption_error(block.offset);
  }
  return bytes;
}

std::optional<DumpBlock> DumpReader::find_block(uint64_t offset) const {
  offset = std::max(offset, kFirstBlockOffset);
  if (offset == manifest_offset_) return std::nullopt;
  const DumpBlock block = read_block_header(offset);
  if (block.end_offset > manifest_offset_ || block.table_index >= manifest_.tables.size() ||
      !manifest_.tables[block.table_index].shard_checksums.contains(block.shard)) {
    throw_corruption_error(offset);
  }
  return block;
}

RowBuffer DumpReader::read_rows(const DumpBlock& block) const {
  return RowBuffer(decompress_block(block));
}

void DumpReader::verify_integrity(const std::stop_token& stop_token) const {
  uint64_t row_count = 0;
  for (auto block = find_block(0); block; block = find_block(block->end_offset)) {
    if (stop_token.stop_requested()) throw CancelledError();
    read_verified_block(*block);
    row_count += block->row_count;
  }
  if (row_count != manifest_.get_row_count()) throw_corruption_error(kFirstBlockOffset);
}

}  // namespace shunt::sharding::backup

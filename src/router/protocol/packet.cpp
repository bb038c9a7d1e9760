#include "router/protocol/packet.h"

#include <array>
#include <cstring>

#include "base/units.h"

namespace shunt::router {
namespace {

constexpr size_t kMaxFrameBytes = 0xffffff;
constexpr size_t kMinBufferBytes = 4 << 10;
constexpr size_t kDefaultBufferBytes = 64 << 10;

}  // namespace

uint64_t PayloadReader::read_integer(size_t size) {
  uint64_t value = 0;
  int shift = 0;
  for (unsigned char byte : read_bytes(size)) {
    value |= uint64_t{byte} << shift;
    shift += 8;
  }
  return value;
}

uint64_t PayloadReader::read_lenenc_integer() {
  const auto first_byte = static_cast<uint8_t>(read_bytes(1).front());
  if (first_byte < 0xfb) return first_byte;
  if (first_byte == 0xfb || first_byte == 0xff)
    throw ProtocolError("a packet has a length-encoded integer with the invalid prefix {:#x}",
                        first_byte);
  return read_integer(first_byte == 0xfc ? 2 : first_byte == 0xfd ? 3 : 8);
}

std::string_view PayloadReader::read_null_terminated() {
  const std::string_view text =
      read_bytes(std::min(remaining_bytes_.find('\0'), remaining_bytes_.size()));
  if (!remaining_bytes_.empty()) read_bytes(1);
  return text;
}

PayloadWriter& PayloadWriter::write_bytes(std::string_view text) {
  payload += text;
  return *this;
}

PayloadWriter& PayloadWriter::write_integer(uint64_t value, size_t size) {
  for (; size > 0; --size, value >>= 8) payload += static_cast<char>(value);
  return *this;
}

PayloadWriter& PayloadWriter::write_lenenc_integer(uint64_t value) {
  if (value < 0xfb) return write_integer(value, 1);
  if (value <= 0xffff) return write_integer(0xfc, 1).write_integer(value, 2);
  if (value <= 0xffffff) return write_integer(0xfd, 1).write_integer(value, 3);
  return write_integer(0xfe, 1).write_integer(value, 8);
}

std::string_view PacketChannel::read_payload() {
  if (!reassembled_payload_.empty()) std::string().swap(reassembled_payload_);
  std::string_view frame_payload = read_frame(max_payload_bytes_);
  if (frame_payload.size() < kMaxFrameBytes) return frame_payload;
  for (; frame_payload.size() == kMaxFrameBytes;
       frame_payload = read_frame(max_payload_bytes_ - reassembled_payload_.size()))
    reassembled_payload_ += frame_payload;
  return reassembled_payload_ += frame_payload;
}

std::string_view PacketChannel::read_payload_unbuffered() {
  is_read_ahead_enabled_ = false;
  const std::string_view payload = read_payload();
  is_read_ahead_enabled_ = true;
  return payload;
}

std::string_view PacketChannel::read_frame(size_t max_bytes) {
  fill_input_buffer(4);
  PayloadReader header({input_buffer_.data() + read_offset_, 4});
  const size_t size = header.read_integer(3);
  sequence_id_ = static_cast<uint8_t>(header.read_integer(1) + 1);
  if (size > max_bytes)
    throw ProtocolError("a packet is larger than {}, the maximum payload size",
                        format_bytes(max_payload_bytes_));
  fill_input_buffer(4 + size);
  read_offset_ += 4 + size;
  return {input_buffer_.data() + read_offset_ - size, size};
}

void PacketChannel::fill_input_buffer(size_t min_bytes) {
  if (end_offset_ - read_offset_ >= min_bytes) return;
  flush();
  bool should_grow = end_offset_ == input_buffer_.size() && end_offset_ < kDefaultBufferBytes;
  if (read_offset_ != end_offset_)
    std::memmove(input_buffer_.data(), input_buffer_.data() + read_offset_,
                 end_offset_ - read_offset_);
  end_offset_ -= std::exchange(read_offset_, 0);
  if (end_offset_ == 0 && input_buffer_.size() > kDefaultBufferBytes)
    input_buffer_ = std::vector<char>(kDefaultBufferBytes);
  while (end_offset_ < min_bytes) {
    if (std::exchange(should_grow, false) || end_offset_ == input_buffer_.size()) {
      input_buffer_.resize(
          std::max(kMinBufferBytes, std::min(2 * input_buffer_.size(), kMaxFrameBytes + 4)));
    }
    const size_t read_limit =
        is_read_ahead_enabled_ ? input_buffer_.size() : std::min(min_bytes, input_buffer_.size());
    end_offset_ += stream_.read(input_buffer_.data() + end_offset_, read_limit - end_offset_);
  }
}

void PacketChannel::write_payload(std::string_view payload) {
  for (size_t size = kMaxFrameBytes; size == kMaxFrameBytes; payload.remove_prefix(size)) {
    size = std::min(payload.size(), kMaxFrameBytes);
    const std::array header = {static_cast<char>(size), static_cast<char>(size >> 8),
                               static_cast<char>(size >> 16), static_cast<char>(sequence_id_++)};
    output_buffer_.append(header.data(), header.size()).append(payload.substr(0, size));
    if (output_buffer_.size() >= kDefaultBufferBytes) flush();
  }
}

void PacketChannel::flush() {
  if (output_buffer_.empty()) return;
  stream_.write(output_buffer_);
  output_buffer_.clear();
  if (output_buffer_.capacity() > 4 * kDefaultBufferBytes) output_buffer_.shrink_to_fit();
}

}  // namespace shunt::router

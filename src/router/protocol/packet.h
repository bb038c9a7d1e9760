#pragma once

#include <vector>

#include "base/error.h"
#include "router/protocol/socket.h"

// Packet framing and the integer and string encodings of the MySQL protocol. "lenenc" is the
// protocol's term for length-encoded.
namespace shunt::router {

// The peer violated the protocol or exceeded a size limit. The connection must be closed.
class ProtocolError : public RetryableError {
  using RetryableError::RetryableError;
};

// Reads values sequentially from a payload. Throws ProtocolError on a read past its end.
class PayloadReader {
 public:
  explicit PayloadReader(std::string_view payload) : remaining_bytes_(payload) {}

  std::string_view read_bytes(uint64_t byte_count) {
    if (byte_count > remaining_bytes_.size()) {
      throw ProtocolError("truncated packet: expected {} more bytes, found {}", byte_count,
                          remaining_bytes_.size());
    }
    const std::string_view prefix = remaining_bytes_.substr(0, byte_count);
    remaining_bytes_.remove_prefix(byte_count);
    return prefix;
  }
  uint64_t read_integer(size_t size);
  template <typename Integer>
  Integer read_fixed_integer() {
    return static_cast<Integer>(read_integer(sizeof(Integer)));
  }
  uint64_t read_lenenc_integer();
  std::string_view read_lenenc_string() { return read_bytes(read_lenenc_integer()); }
  std::string_view read_null_terminated();  // Reads up to a NUL byte or the end of the payload.
  std::string_view get_remaining_bytes() const { return remaining_bytes_; }

 private:
  std::string_view remaining_bytes_;
};

struct PayloadWriter {
  std::string payload;

  PayloadWriter& write_bytes(std::string_view text);
  PayloadWriter& write_integer(uint64_t value, size_t size);
  PayloadWriter& write_lenenc_integer(uint64_t value);
  PayloadWriter& write_lenenc_string(std::string_view text) {
    return write_lenenc_integer(text.size()).write_bytes(text);
  }
  PayloadWriter& write_null_terminated(std::string_view text) {
    return write_bytes(text).write_integer(0, 1);
  }
};

// Reads and writes payloads on a Stream, and maintains the packet sequence ID. Its buffer grows
// with the bytes received, not with the length that a packet header declares.
class PacketChannel {
 public:
  PacketChannel(Stream& stream, size_t max_payload_bytes)
      : stream_(stream), max_payload_bytes_(max_payload_bytes) {}

  // Returns the next payload, which is valid until the next read. Flushes pending output before it
  // reads from the stream.
  std::string_view read_payload();
  // Like read_payload(), but reads no byte past the packet, since a TLS handshake may follow it.
  std::string_view read_payload_unbuffered();
  void write_payload(std::string_view payload);
  void flush();

  void reset_sequence_id() { sequence_id_ = 0; }
  void set_max_payload_bytes(size_t max_payload_bytes) { max_payload_bytes_ = max_payload_bytes; }

 private:
  std::string_view read_frame(size_t max_bytes);
  void fill_input_buffer(size_t min_bytes);

  Stream& stream_;
  size_t max_payload_bytes_;
  uint8_t sequence_id_ = 0;
  bool is_read_ahead_enabled_ = true;
  std::vector<char> input_buffer_;
  size_t read_offset_ = 0;
  size_t end_offset_ = 0;
  std::string reassembled_payload_;  // It holds a payload that spans several packets.
  std::string output_buffer_;
};

}  // namespace shunt::router

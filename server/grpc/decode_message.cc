#include "server/grpc/decode_message.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/gzip_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>
#include <grpcpp/support/slice.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/text/utf8.h"
#include "server/grpc/grpc_limits.h"
#include "server/service/admission/request_bytes.h"
#include "server/service/errors.h"

namespace spillway {
namespace {

absl::Status MessageTooLarge(size_t max_bytes) {
  return absl::ResourceExhaustedError(
      fmt::format("the request is larger than the limit of {} bytes; send less", max_bytes));
}

absl::Status MalformedMessage(const google::protobuf::Descriptor& type) {
  return InvalidArgument("the request is not a valid {}; check the client's .proto file",
                         std::string(type.full_name()));
}

// gRPC does not expose a message's compression flag, but no plain message starts like gzip or zlib.
// As tags, 0x1f has a wire type that does not exist, and 0x78 is field 15, which no request may
// use.
bool IsCompressed(std::string_view bytes) {
  const auto byte = [&](size_t i) { return static_cast<unsigned char>(bytes[i]); };
  if (bytes.size() < 2) return false;
  const int header = byte(0) << 8 | byte(1);
  return header == 0x1f8b || (byte(0) == 0x78 && header % 31 == 0);
}

absl::StatusOr<std::string> Inflate(std::string_view compressed, size_t max_bytes, Ticket& ticket) {
  google::protobuf::io::ArrayInputStream source(compressed.data(),
                                                static_cast<int>(compressed.size()));
  google::protobuf::io::GzipInputStream inflater(&source);
  std::string bytes;
  const void* piece = nullptr;
  for (int size = 0; inflater.Next(&piece, &size);) {
    if (bytes.size() + size > max_bytes) return MessageTooLarge(max_bytes);
    if (bytes.size() > kMaxProbeBytes) {
      SPILLWAY_RETURN_IF_ERROR(ticket.Hold(Ticket::Use::kReading, 2 * bytes.size()));
    }
    bytes.append(static_cast<const char*>(piece), size);
  }
  if (inflater.ZlibErrorMessage() != nullptr) {
    return InvalidArgument("the request's compressed data is damaged; send it again");
  }
  return bytes;
}

// Counts the fields, those of inner messages too, and checks the text. No message of ours holds
// its own type, so the depth is small.
absl::Status CheckWireFields(std::string_view bytes, const google::protobuf::Descriptor& type,
                             size_t& fields) {
  using Field = google::protobuf::FieldDescriptor;
  using Wire = google::protobuf::internal::WireFormatLite;
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(bytes.data()),
                                               static_cast<int>(bytes.size()));
  while (std::cmp_less(input.CurrentPosition(), bytes.size())) {
    if (++fields > kMaxProtoFields) {
      return InvalidArgument("the request has more than {} fields; send less", kMaxProtoFields);
    }
    const uint32_t tag = input.ReadTag();
    if (Wire::GetTagWireType(tag) != Wire::WIRETYPE_LENGTH_DELIMITED) {
      const bool is_group = Wire::GetTagWireType(tag) == Wire::WIRETYPE_START_GROUP;
      if (is_group || !Wire::SkipField(&input, tag)) return MalformedMessage(type);
      continue;
    }
    int size = 0;
    if (!input.ReadVarintSizeAsInt(&size) || !input.Skip(size)) return MalformedMessage(type);
    const std::string_view value = bytes.substr(input.CurrentPosition() - size, size);
    const Field* field = type.FindFieldByNumber(Wire::GetTagFieldNumber(tag));
    if (field == nullptr) continue;
    if (field->type() == Field::TYPE_MESSAGE) {
      SPILLWAY_RETURN_IF_ERROR(CheckWireFields(value, *field->message_type(), fields));
    } else if (field->type() == Field::TYPE_STRING && !IsValidUtf8(value)) {
      return BadField(std::string(field->name()), "is not valid UTF-8; encode it as that");
    }
  }
  return absl::OkStatus();
}

}  // namespace

bool IsCompressedMessage(const grpc::ByteBuffer& wire) {
  std::vector<grpc::Slice> slices;
  std::string opening;
  if (!wire.Dump(&slices).ok()) return false;
  for (size_t i = 0; i < slices.size() && opening.size() < 2; ++i) {
    opening.append(slices[i].begin(), slices[i].begin() + std::min<size_t>(slices[i].size(), 2));
  }
  return IsCompressed(opening);
}

absl::Status DecodeMessage(const grpc::ByteBuffer& wire, size_t max_bytes, Ticket& ticket,
                           google::protobuf::Message& message) {
  if (wire.Length() > max_bytes) return MessageTooLarge(max_bytes);
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  grpc::Slice whole;
  if (!wire.DumpToSingleSlice(&whole).ok()) return MalformedMessage(type);
  std::string_view bytes(reinterpret_cast<const char*>(whole.begin()), whole.size());
  std::string inflated;
  if (IsCompressed(bytes)) {
    SPILLWAY_ASSIGN_OR_RETURN(inflated, Inflate(bytes, max_bytes, ticket));
    bytes = inflated;
  }
  size_t fields = 0;
  SPILLWAY_RETURN_IF_ERROR(CheckWireFields(bytes, type, fields));
  constexpr size_t kFieldBytes = 256;  // as a message, and again in the request
  const size_t needed = bytes.size() * kReadingBytesPerTextByte + fields * kFieldBytes;
  // A probe has to be answered, however full the account is.
  if (max_bytes > kMaxProbeBytes) {
    SPILLWAY_RETURN_IF_ERROR(ticket.Hold(Ticket::Use::kReading, needed));
  }
  const bool parsed = message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
  return parsed ? absl::OkStatus() : MalformedMessage(type);
}

}  // namespace spillway

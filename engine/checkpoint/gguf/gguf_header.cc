#include "engine/checkpoint/gguf/gguf_header.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <set>
#include <utility>

#include "base/message_text.h"

namespace spillway {
namespace {

// These bound the memory that a header can claim. Each is several times what any model needs.
constexpr uint64_t kMaxGgufKeys = 1 << 16;
constexpr uint64_t kMaxGgufListItems = 1 << 22;  // of all lists together
constexpr uint64_t kMaxGgufDataBytes = uint64_t{1} << 48;
constexpr uint64_t kMaxGgufDimension = (uint64_t{1} << 31) - 1;
constexpr uint32_t kMaxGgufRank = 4;
constexpr int kMaxGgufNesting = 8;

enum class GgufValueType : uint32_t {
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kF32,
  kBool,
  kString,
  kList,
  kU64,
  kI64,
  kF64,
};

// Reading stops at the first fault or at the end of the bytes, and gives zeros from then on.
class GgufParser {
 public:
  explicit GgufParser(std::span<const std::byte> bytes) : bytes_(bytes) {}

  absl::StatusOr<std::optional<GgufHeader>> Parse() {
    ReadVersion();
    const uint64_t tensors = ReadCount(kMaxGgufTensors, "tensors");
    const uint64_t keys = ReadCount(kMaxGgufKeys, "keys");
    for (uint64_t i = 0; i < keys && good(); ++i) ReadKey();
    for (uint64_t i = 0; i < tensors && good(); ++i) ReadTensor();
    if (good()) PlaceTensors();
    if (!fault_.ok()) return fault_;
    if (ran_out_) return std::optional<GgufHeader>();
    return std::optional(std::move(header_));
  }

 private:
  [[nodiscard]] bool good() const { return fault_.ok() && !ran_out_; }

  void Fail(const std::string& problem, std::string_view remedy = "download it again") {
    if (good()) fault_ = InvalidArgument("{}; {}", problem, remedy);
  }

  std::string_view Take(uint64_t count) {
    if (count > kMaxGgufHeaderBytes - position_) {
      Fail(fmt::format("claims a header of more than {} MiB", kMaxGgufHeaderBytes >> 20));
    }
    if (good() && count > bytes_.size() - position_) ran_out_ = true;
    if (!good()) return {};
    position_ += count;
    return {reinterpret_cast<const char*>(bytes_.data()) + position_ - count, count};
  }

  template <typename T>
  T Read() {
    T value{};
    const std::string_view stored = Take(sizeof(T));
    if (good()) std::memcpy(&value, stored.data(), stored.size());
    return value;
  }

  std::string ReadString() { return std::string(Take(Read<uint64_t>())); }

  uint64_t ReadCount(uint64_t most, std::string_view what) {
    const auto count = Read<uint64_t>();
    if (count > most) Fail(fmt::format("claims {} {}, which no model has", count, what));
    return good() ? count : 0;
  }

  void ReadVersion() {
    constexpr std::string_view kConvert = "convert the model again with a current llama.cpp";
    // The formats before GGUF wrote their names backwards.
    constexpr std::array<std::string_view, 4> kOlderMagic = {"lmgg", "fmgg", "tjgg", "algg"};
    const std::string_view magic = Take(4);
    if (std::ranges::find(kOlderMagic, magic) != kOlderMagic.end()) {
      Fail("is in the GGML format that came before GGUF", kConvert);
    }
    if (magic != "GGUF") Fail("is not a GGUF file");
    const auto version = Read<uint32_t>();
    if (version != 0 && version % (1 << 24) == 0) {
      Fail("is a big-endian GGUF file", "use the little-endian one");
    }
    // Version 3 only added big-endian files.
    if (version != 2 && version != 3) {
      Fail(fmt::format("has GGUF version {}, and only 2 and 3 are supported", version), kConvert);
    }
  }

  int64_t ReadInteger(GgufValueType type, const std::string& key) {
    switch (type) {
      case GgufValueType::kU8:
        return Read<uint8_t>();
      case GgufValueType::kI8:
        return Read<int8_t>();  // NOLINT(bugprone-signed-char-misuse): it is a number
      case GgufValueType::kU16:
        return Read<uint16_t>();
      case GgufValueType::kI16:
        return Read<int16_t>();
      case GgufValueType::kU32:
        return Read<uint32_t>();
      case GgufValueType::kI32:
        return Read<int32_t>();
      case GgufValueType::kBool:
        return Read<uint8_t>() != 0 ? 1 : 0;
      case GgufValueType::kU64:
      case GgufValueType::kI64:
        return Read<int64_t>();
      default:
        Fail(fmt::format("gives the key {} the unknown type {}", Excerpt(key),
                         static_cast<uint32_t>(type)));
        return 0;
    }
  }

  static bool IsReal(GgufValueType type) {
    return type == GgufValueType::kF32 || type == GgufValueType::kF64;
  }
  double ReadReal(GgufValueType type) {
    return type == GgufValueType::kF32 ? Read<float>() : Read<double>();
  }

  // Nothing is reserved, so memory follows the bytes that are there and not the claimed count.
  template <typename ReadItem>
  auto ReadItems(uint64_t count, ReadItem read_item) {
    std::vector<decltype(read_item())> items;
    while (items.size() < count && good()) items.push_back(read_item());
    return items;
  }

  GgufValue ReadList(const std::string& key, int depth) {
    const auto type = Read<GgufValueType>();
    const auto count = Read<uint64_t>();
    if (count > kMaxGgufListItems - list_items_ || depth > kMaxGgufNesting) {
      Fail(fmt::format("claims a list for {} that is larger than any model's", Excerpt(key)));
    }
    if (!good()) return {};
    list_items_ += count;
    if (type == GgufValueType::kList) {
      for (uint64_t i = 0; i < count && good(); ++i) ReadList(key, depth + 1);
      return {};
    }
    if (type == GgufValueType::kString) return ReadItems(count, [&] { return ReadString(); });
    if (IsReal(type)) return ReadItems(count, [&] { return ReadReal(type); });
    return ReadItems(count, [&] { return ReadInteger(type, key); });
  }

  GgufValue ReadValue(const std::string& key) {
    const auto type = Read<GgufValueType>();
    if (type == GgufValueType::kList) return ReadList(key, 0);
    if (type == GgufValueType::kString) return ReadString();
    if (type == GgufValueType::kBool) return ReadInteger(type, key) != 0;
    if (IsReal(type)) return ReadReal(type);
    return ReadInteger(type, key);
  }

  void ReadKey() {
    const std::string key = ReadString();
    if (!header_.keys.emplace(key, ReadValue(key)).second) {
      Fail(fmt::format("has the key {} twice", Excerpt(key)));
    }
  }

  void ReadTensor() {
    GgufTensor tensor{.name = ReadString()};
    const std::string name = Excerpt(tensor.name);
    const auto rank = Read<uint32_t>();
    if (rank > kMaxGgufRank) Fail(fmt::format("gives {} {} dimensions", name, rank));
    uint64_t values = 1;
    for (uint32_t axis = 0; axis < rank && good(); ++axis) {
      const auto size = Read<uint64_t>();
      if (size > kMaxGgufDimension || __builtin_mul_overflow(values, size, &values) ||
          values > kMaxGgufDataBytes) {
        Fail(fmt::format("claims a size for {} that no model has", name));
      }
      tensor.shape.insert(tensor.shape.begin(), static_cast<int64_t>(size));
    }
    const auto type = Read<uint32_t>();
    tensor.offset = Read<uint64_t>();
    tensor.type = FindGgmlType(type);
    if (tensor.type == nullptr) {
      Fail(fmt::format("stores {} in the unknown ggml type {}", name, type),
           "use another quantization of the model, such as Q4_K_M");
    }
    if (!good()) return;
    const int64_t row = tensor.shape.empty() ? 1 : tensor.shape.back();
    if (row % tensor.type->block_values != 0) {
      Fail(fmt::format("gives {} rows of {} values, which are not whole blocks of {}", name, row,
                       tensor.type->name));
    }
    if (tensor.offset > kMaxGgufDataBytes) {
      Fail(fmt::format("claims an offset for {} that no file has", name));
    }
    tensor.bytes = values / tensor.type->block_values * tensor.type->block_bytes;
    header_.tensors.push_back(std::move(tensor));
  }

  uint64_t Alignment() {
    constexpr uint64_t kDefault = 32;
    constexpr int64_t kLargest = 1 << 30;
    if (!header_.Has("general.alignment")) return kDefault;
    const auto* stated = header_.Find<int64_t>("general.alignment");
    if (stated != nullptr && *stated > 0 && *stated <= kLargest &&
        std::has_single_bit(static_cast<uint64_t>(*stated))) {
      return *stated;
    }
    Fail("has a general.alignment that is not a power of two");
    return kDefault;
  }

  // Makes the offsets count from the start of the file.
  void PlaceTensors() {
    const uint64_t alignment = Alignment();
    const uint64_t data_start = (position_ + alignment - 1) / alignment * alignment;
    std::set<std::string_view> names;
    std::vector<const GgufTensor*> placed;
    for (GgufTensor& tensor : header_.tensors) {
      if (!names.insert(tensor.name).second) {
        Fail(fmt::format("has the tensor {} twice", Excerpt(tensor.name)));
      }
      if (tensor.offset % alignment != 0) {
        Fail(fmt::format("does not align {} to {} bytes", Excerpt(tensor.name), alignment));
      }
      tensor.offset += data_start;
      placed.push_back(&tensor);
    }
    std::ranges::sort(placed, {}, [](const GgufTensor* tensor) {
      return std::pair(tensor->offset, tensor->bytes);
    });
    header_.least_file_bytes = position_;
    for (const GgufTensor* tensor : placed) {
      if (tensor->offset < header_.least_file_bytes) {
        Fail(fmt::format("lets {} overlap another tensor", Excerpt(tensor->name)));
      }
      header_.least_file_bytes = tensor->offset + tensor->bytes;
    }
  }

  std::span<const std::byte> bytes_;
  size_t position_ = 0;
  uint64_t list_items_ = 0;
  bool ran_out_ = false;
  absl::Status fault_;
  GgufHeader header_;
};

}  // namespace

absl::StatusOr<std::optional<GgufHeader>> ParseGgufHeader(std::span<const std::byte> bytes) {
  return GgufParser(bytes).Parse();
}

}  // namespace spillway

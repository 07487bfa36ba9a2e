#include "engine/checkpoint/torch/state_dict.h"

#include <optional>
#include <utility>

#include "base/message_text.h"
#include "engine/checkpoint/torch/pickle_machine.h"

namespace spillway {
namespace {

// A pickle can repeat a name or a shape in two bytes, so each is bounded, as is their count.
constexpr size_t kLongestPickledName = 512;
constexpr size_t kHighestPickledRank = 8;
constexpr size_t kMostPickledTensors = 1 << 18;

class StateDictReader {
 public:
  explicit StateDictReader(const PickleGraph& graph) : graph_(graph) {}

  [[nodiscard]] absl::StatusOr<std::vector<PickledTensor>> Read() const {
    const PickleObject& dict = FindStateDict();
    std::vector<PickledTensor> tensors;
    for (size_t i = 0; dict.kind == Kind::kDict && i < dict.items.size(); i += 2) {
      if (Item(dict, i + 1).kind != Kind::kTensor) continue;
      std::optional<PickledTensor> tensor = ReadTensor(Item(dict, i), Item(dict, i + 1));
      if (!tensor) {
        return DamagedTorchFile(
            fmt::format("\"{}\" is no plain tensor", Excerpt(Item(dict, i).text)));
      }
      if (tensors.size() == kMostPickledTensors) return DamagedTorchFile("it has too many tensors");
      tensors.push_back(*std::move(tensor));
    }
    if (!tensors.empty()) return tensors;
    return InvalidArgument("holds no state dict; give the file with the model's weights");
  }

 private:
  using Kind = PickleObject::Kind;

  // Object 0, which is of no kind, stands for an item that is absent.
  [[nodiscard]] const PickleObject& Item(const PickleObject& object, size_t index) const {
    return graph_.objects[index < object.items.size() ? object.items[index] : 0];
  }

  // Training loops put the weights beside their own state.
  [[nodiscard]] const PickleObject& FindStateDict() const {
    const PickleObject& root = graph_.objects[graph_.root];
    for (size_t i = 0; root.kind == Kind::kDict && i < root.items.size(); i += 2) {
      const std::string_view key = Item(root, i).text;
      const bool wraps =
          key == "state_dict" || key == "model_state_dict" || key == "model" || key == "module";
      if (wraps && Item(root, i + 1).kind == Kind::kDict) return Item(root, i + 1);
    }
    return root;
  }

  static bool IsName(const PickleObject& object) {
    return object.kind == Kind::kText && object.text.size() <= kLongestPickledName;
  }

  static bool IsCount(const PickleObject& object) {
    return object.kind == Kind::kInteger && object.number >= 0;
  }

  [[nodiscard]] bool ReadCounts(const PickleObject& tuple, std::vector<int64_t>& counts) const {
    if (tuple.kind != Kind::kSequence || tuple.items.size() > kHighestPickledRank) return false;
    for (size_t i = 0; i < tuple.items.size(); ++i) {
      if (!IsCount(Item(tuple, i))) return false;
      counts.push_back(Item(tuple, i).number);
    }
    return true;
  }

  // The arguments are (storage, offset, shape, strides, requires_grad, hooks, [dtype], [flags]),
  // and a storage is ("storage", type, key, device, size).
  [[nodiscard]] std::optional<PickledTensor> ReadTensor(const PickleObject& name,
                                                        const PickleObject& call) const {
    const PickleObject& storage = Item(call, 0);
    const bool has_dtype = Item(call, 6).kind == Kind::kElementType;
    const PickleObject& type = has_dtype ? Item(call, 6) : Item(storage, 1);
    // A flag would negate or conjugate the stored values.
    const bool has_flags = !Item(call, has_dtype ? 7 : 6).items.empty();
    if (!IsName(name) || storage.kind != Kind::kStorage || !IsName(Item(storage, 2)) ||
        type.kind != Kind::kElementType || type.text.empty() || !IsCount(Item(call, 1)) ||
        has_flags) {
      return std::nullopt;
    }
    PickledTensor tensor{.name = std::string(name.text),
                         .type = std::string(type.text),
                         .storage = std::string(Item(storage, 2).text),
                         .offset = Item(call, 1).number};
    if (!ReadCounts(Item(call, 2), tensor.shape) || !ReadCounts(Item(call, 3), tensor.strides) ||
        tensor.shape.size() != tensor.strides.size()) {
      return std::nullopt;
    }
    return tensor;
  }

  const PickleGraph& graph_;
};

}  // namespace

absl::StatusOr<std::vector<PickledTensor>> ReadPickledTensors(std::string_view pickle) {
  SPILLWAY_ASSIGN_OR_RETURN(const PickleGraph graph, ParsePickle(pickle));
  return StateDictReader(graph).Read();
}

}  // namespace spillway

#include "engine/checkpoint/torch/pickle_machine.h"

#include <array>
#include <utility>

#include "base/message_text.h"
#include "engine/checkpoint/torch/byte_cursor.h"

namespace spillway {
namespace {

using Kind = PickleObject::Kind;

// A tensor takes about 13 objects.
constexpr size_t kMostPickleObjects = 1 << 22;
constexpr size_t kMostPickleArguments = 8;

struct KnownName {
  std::string_view module;
  std::string_view name;
  Kind kind = Kind::kElementType;
  std::string_view type;
};

constexpr KnownName TypeName(std::string_view name, std::string_view type) {
  return {"torch", name, Kind::kElementType, type};
}

constexpr std::array kKnownNames = {
    KnownName{"collections", "OrderedDict", Kind::kDictConstructor},
    KnownName{"torch._utils", "_rebuild_tensor_v2", Kind::kTensorConstructor},
    KnownName{"torch._utils", "_rebuild_tensor_v3", Kind::kTensorConstructor},
    KnownName{"torch._utils", "_rebuild_parameter", Kind::kIdentity},
    KnownName{"torch._utils", "_rebuild_parameter_with_state", Kind::kIdentity},
    KnownName{"torch", "Size", Kind::kIdentity},
    KnownName{"torch.storage", "UntypedStorage"},
    TypeName("DoubleStorage", "F64"),
    TypeName("FloatStorage", "F32"),
    TypeName("HalfStorage", "F16"),
    TypeName("BFloat16Storage", "BF16"),
    TypeName("LongStorage", "I64"),
    TypeName("IntStorage", "I32"),
    TypeName("ShortStorage", "I16"),
    TypeName("CharStorage", "I8"),
    TypeName("ByteStorage", "U8"),
    TypeName("BoolStorage", "BOOL"),
    TypeName("uint16", "U16"),
    TypeName("uint32", "U32"),
    TypeName("float8_e4m3fn", "F8_E4M3"),
    TypeName("float8_e5m2", "F8_E5M2"),
};

enum class Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kFloat = 'G',
  kInt4 = 'J',
  kInt1 = 'K',
  kInt2 = 'M',
  kNone = 'N',
  kPersistentId = 'Q',
  kReduce = 'R',
  kText4 = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kAppends = 'e',
  kGet1 = 'h',
  kGet4 = 'j',
  kPut1 = 'q',
  kPut4 = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProtocol = 0x80,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kTrue = 0x88,
  kFalse = 0x89,
  kLong = 0x8a,
  kText1 = 0x8c,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
};

// After an error, the rest of the current opcode runs harmlessly on object 0.
class PickleMachine {
 public:
  explicit PickleMachine(std::string_view pickle) : input_(pickle), objects_(1) {}

  absl::StatusOr<PickleGraph> Run() && {
    while (status_.ok()) {
      const auto opcode = static_cast<Opcode>(input_.Number(1));
      if (opcode == Opcode::kStop) break;
      if (!RunValueOpcode(opcode) && !RunStackOpcode(opcode)) {
        Fail(fmt::format("the unexpected opcode {:#04x}", static_cast<int>(opcode)));
      }
      if (input_.overran()) return DamagedTorchFile("its pickle ends early");
      if (objects_.size() > kMostPickleObjects) Fail("too many objects");
    }
    const uint32_t root = Pop();
    SPILLWAY_RETURN_IF_ERROR(status_);
    return PickleGraph{std::move(objects_), root};
  }

 private:
  bool RunValueOpcode(Opcode opcode) {
    // clang-format off
    switch (opcode) {
      case Opcode::kProtocol: input_.Take(1); break;
      case Opcode::kFrame: input_.Take(8); break;
      case Opcode::kFloat: input_.Take(8); Push({}); break;
      case Opcode::kNone: Push({}); break;
      case Opcode::kFalse: Push({Kind::kInteger, 0}); break;
      case Opcode::kTrue: Push({Kind::kInteger, 1}); break;
      case Opcode::kInt1: Push({Kind::kInteger, static_cast<int64_t>(input_.Number(1))}); break;
      case Opcode::kInt2: Push({Kind::kInteger, static_cast<int64_t>(input_.Number(2))}); break;
      case Opcode::kInt4: PushSigned(4); break;
      case Opcode::kLong: PushSigned(input_.Number(1)); break;
      case Opcode::kText1: Push({Kind::kText, 0, input_.Take(input_.Number(1))}); break;
      case Opcode::kText4: Push({Kind::kText, 0, input_.Take(input_.Number(4))}); break;
      case Opcode::kEmptyDict: Push({Kind::kDict}); break;
      case Opcode::kEmptyList:
      case Opcode::kEmptyTuple: Push({Kind::kSequence}); break;
      case Opcode::kGlobal: ReadName(); break;
      case Opcode::kGet1: PushFromMemo(input_.Number(1)); break;
      case Opcode::kGet4: PushFromMemo(input_.Number(4)); break;
      default: return false;
    }
    // clang-format on
    return true;
  }

  bool RunStackOpcode(Opcode opcode) {
    // clang-format off
    switch (opcode) {
      case Opcode::kMark: marks_.push_back(stack_.size()); break;
      case Opcode::kPut1: StoreInMemo(input_.Number(1)); break;
      case Opcode::kPut4: StoreInMemo(input_.Number(4)); break;
      case Opcode::kMemoize: StoreInMemo(memo_.size()); break;
      case Opcode::kTuple1: PushTuple(PopLast(1)); break;
      case Opcode::kTuple2: PushTuple(PopLast(2)); break;
      case Opcode::kTuple3: PushTuple(PopLast(3)); break;
      case Opcode::kTuple: PushTuple(PopMarked()); break;
      case Opcode::kAppend: Extend(Kind::kSequence, PopLast(1)); break;
      case Opcode::kAppends: Extend(Kind::kSequence, PopMarked()); break;
      case Opcode::kSetItem: Extend(Kind::kDict, PopLast(2)); break;
      case Opcode::kSetItems: Extend(Kind::kDict, PopMarked()); break;
      case Opcode::kStackGlobal: PopName(); break;
      case Opcode::kPersistentId: Push({.kind = Kind::kStorage, .items = PopArguments()}); break;
      case Opcode::kReduce: Reduce(); break;
      // A state dict's attribute _metadata says nothing about its tensors.
      case Opcode::kBuild: Pop(); Extend(Kind::kDict, {}); break;
      default: return false;
    }
    // clang-format on
    return true;
  }

  void Fail(std::string_view found) {
    status_.Update(DamagedTorchFile(fmt::format("its pickle has {}", found)));
  }

  void Push(PickleObject object) {
    stack_.push_back(objects_.size());
    objects_.push_back(std::move(object));
  }

  void PushTuple(std::vector<uint32_t> items) {
    Push({.kind = Kind::kSequence, .items = std::move(items)});
  }

  void PushSigned(size_t bytes) {
    if (bytes == 0 || bytes > sizeof(int64_t)) {
      input_.Take(bytes);
      Push({bytes == 0 ? Kind::kInteger : Kind::kOther});
      return;
    }
    const size_t unused_bits = 64 - 8 * bytes;
    Push(
        {Kind::kInteger, static_cast<int64_t>(input_.Number(bytes) << unused_bits) >> unused_bits});
  }

  bool HasOperands(size_t count) {
    const bool enough = stack_.size() >= count + (marks_.empty() ? 0 : marks_.back());
    if (!enough) Fail("an opcode without its operands");
    return enough;
  }

  uint32_t Top() { return HasOperands(1) ? stack_.back() : 0; }

  uint32_t Pop() {
    const uint32_t top = Top();
    if (status_.ok()) stack_.pop_back();
    return top;
  }

  std::vector<uint32_t> PopLast(size_t count) {
    if (!HasOperands(count)) return {};
    std::vector<uint32_t> items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<uint32_t> PopMarked() {
    if (marks_.empty()) {
      Fail("an opcode without its mark");
      return {};
    }
    std::vector<uint32_t> items = PopLast(stack_.size() - marks_.back());
    marks_.pop_back();
    return items;
  }

  // The number of arguments is limited, because a few bytes can copy the same ones again and again.
  std::vector<uint32_t> PopArguments() {
    const PickleObject& tuple = objects_[Pop()];
    if (tuple.kind == Kind::kSequence && tuple.items.size() <= kMostPickleArguments) {
      return tuple.items;
    }
    Fail("malformed arguments");
    return {};
  }

  void Extend(Kind kind, const std::vector<uint32_t>& items) {
    PickleObject& target = objects_[Top()];
    if (target.kind != kind || (kind == Kind::kDict && items.size() % 2 != 0)) {
      Fail("items without a container");
      return;
    }
    target.items.insert(target.items.end(), items.begin(), items.end());
  }

  // Python numbers its memo in order, from 0 or from 1.
  void StoreInMemo(size_t key) {
    if (key > memo_.size() + 1 || key > kMostPickleObjects) {
      Fail("a memo out of order");
      return;
    }
    if (key >= memo_.size()) memo_.resize(key + 1);
    memo_[key] = Top();
  }

  void PushFromMemo(size_t key) {
    if (key >= memo_.size()) Fail("a reference to nothing");
    if (status_.ok()) stack_.push_back(memo_[key]);
  }

  void ReadName() {
    const std::string_view module = input_.Line();
    PushName(module, input_.Line());
  }

  void PopName() {
    const std::string_view name = objects_[Pop()].text;
    PushName(objects_[Pop()].text, name);
  }

  void PushName(std::string_view module, std::string_view name) {
    for (const KnownName& known : kKnownNames) {
      if (known.module != module || known.name != name) continue;
      Push({.kind = known.kind, .text = known.type});
      return;
    }
    status_.Update(InvalidArgument(
        "names {}.{}, which is not part of a plain state dict and was not run; use a safetensors "
        "copy, or save only the model's state_dict()",
        Excerpt(module), Excerpt(name)));
  }

  void Reduce() {
    std::vector<uint32_t> arguments = PopArguments();
    const Kind callee = objects_[Pop()].kind;
    if (callee == Kind::kTensorConstructor) {
      Push({.kind = Kind::kTensor, .items = std::move(arguments)});
    } else if (callee == Kind::kDictConstructor && arguments.empty()) {
      Push({Kind::kDict});
    } else if (callee == Kind::kIdentity && !arguments.empty()) {
      stack_.push_back(arguments.front());
    } else {
      Fail("a malformed call");
    }
  }

  ByteCursor input_;
  std::vector<PickleObject> objects_;
  std::vector<uint32_t> stack_;
  std::vector<size_t> marks_;  // ascending, and none above the stack's size
  std::vector<uint32_t> memo_;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<PickleGraph> ParsePickle(std::string_view pickle) {
  constexpr size_t kLargestPickle = 64 << 20;
  if (pickle.size() > kLargestPickle) return DamagedTorchFile("its pickle is too large");
  return PickleMachine(pickle).Run();
}

absl::Status DamagedTorchFile(std::string_view cause) {
  return InvalidArgument("is damaged ({}); download it again", cause);
}

}  // namespace spillway

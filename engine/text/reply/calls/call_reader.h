#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "engine/text/reply/calls/parameter_types.h"
#include "engine/text/reply/reply_part.h"
#include "engine/text/reply/text_cursor.h"

namespace spillway {

inline constexpr size_t kMaxToolNameBytes = 128;
inline constexpr std::string_view kToolNameBytes =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.:/";

// The tools that may be called, by name. Only calls in XML need the types.
using CallableTools = std::map<std::string, ParameterTypes, std::less<>>;

// Reads what may be one call. It adds no part until it has seen the name of a callable tool and the
// start of its arguments. From then on the text is a call, whatever follows.
class CallReader {
 public:
  virtual ~CallReader() = default;

  // False if it needs more text. Otherwise the cursor is at the first byte that it has no use for.
  virtual bool Read(TextCursor& cursor, ReplyParts& parts) = 0;
  // The text ends inside a call that has begun.
  virtual void Finish(TextCursor& cursor, ReplyParts& parts) = 0;

  [[nodiscard]] bool begun() const { return begun_; }
  // Whether a call in JSON was read to its closing brace, and had no key that is foreign to calls.
  [[nodiscard]] virtual bool is_exact() const { return false; }

 protected:
  void Begin(std::string name, ReplyParts& parts) {
    begun_ = true;
    parts.push_back({.kind = ReplyPart::Kind::kCall, .text = std::move(name)});
  }

 private:
  bool begun_ = false;
};

// The tools must outlive the readers.

// Reads on from the brace in {"name": ..., "arguments": ...}. An object that no marker announced
// must have arguments and no foreign keys, since it may well be an answer.
std::unique_ptr<CallReader> NewJsonCallReader(const CallableTools& tools, bool announced);
// Reads name[ARGS]{...}.
std::unique_ptr<CallReader> NewNamedCallReader(const CallableTools& tools);
// Reads on from "<function=". If a grammar `guided` the call, only its closing tag ends a value.
std::unique_ptr<CallReader> NewXmlCallReader(const CallableTools& tools, bool guided);

}  // namespace spillway

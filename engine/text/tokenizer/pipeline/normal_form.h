#pragma once

#include "engine/text/traced_text.h"

namespace spillway {

// Unicode's NFD, with K for `compatibility` and C for `compose`, in linear time.
TracedText ToNormalForm(const TracedText& text, bool compatibility, bool compose);

}  // namespace spillway

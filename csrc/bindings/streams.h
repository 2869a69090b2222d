// Python's hold on a stream or an event. Closing one drops the hold; others may keep theirs.
#pragma once

#include "runtime/stream.h"

namespace jx {

// nanobind's own shared_ptr would tie the resource to its Python object, and so to the GIL.
struct StreamRef {
  StreamPtr stream;
};

struct EventRef {
  Fence event;
};

}  // namespace jx

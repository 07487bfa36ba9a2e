#pragma once

#include "kernels/cpu/kernel_set.h"

namespace spillway {

// Writes only the row's choices.
void RouteOneRow(const KernelSet& kernels, const RouteOp& op, int row);

}  // namespace spillway

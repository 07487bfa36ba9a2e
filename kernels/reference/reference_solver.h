#pragma once

#include "kernels/api/solver.h"

namespace spillway::reference {

class ScalarSolver final : public Solver {
 public:
  void Run(const GemmOp& op) override;
  void Run(const MagnitudesOp& op) override;
  void Run(const FactorBlockOp& op) override;
  void Run(const ElementOp& op) override;
  void Run(const ColumnOp& op) override;
};

}  // namespace spillway::reference

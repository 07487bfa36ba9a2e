#pragma once

#include "kernels/cuda/experts/kernels.h"

namespace spillway::cuda {

// A job as one of its two products sees it.
struct JobView {
  __device__ JobView(const ExpertProduct& product, const JobList& jobs, int index) {
    const ExpertJob job = jobs.routed != nullptr ? jobs.routed[index] : jobs.listed[index];
    rows = job.rows;
    first_place = job.first_place;
    first_row = job.slice * product.choices + job.first_place;
    strips = job.record + product.matrix_offset;
    order = product.order_offset == 0
                ? nullptr
                : reinterpret_cast<const int32_t*>(job.record + product.order_offset);
  }

  __device__ int InputRow(const ExpertProduct& product, int row) const {
    return product.place_rows != nullptr ? product.place_rows[first_place + row] : first_row + row;
  }

  int rows;
  int first_place;
  int first_row;  // of the hidden activations and the outputs
  const std::byte* strips;
  const int32_t* order;
};

}  // namespace spillway::cuda

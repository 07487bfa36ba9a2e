#pragma once

// Arguments of the ops. Every pointer is device memory, aligned to 16 bytes where it starts a
// buffer. Index arrays and settings must be written by copies, never by earlier ops. Recording
// an op in a graph fixes its sizes and pointers, but not the data that they point to.

#include <cstddef>
#include <cstdint>

#include "kernels/api/dtype.h"
#include "kernels/api/kv_format.h"

namespace spillway {

class DeviceMatrix;

// A row-major block of activations. Rows lie `stride` elements apart.
struct Rows {
  void* data = nullptr;
  DType dtype = DType::kF32;
  int stride = 0;
};

// output[r] = scale * table[token r] + position_table[positions[r]]
struct EmbedOp {
  int rows = 0;
  const DeviceMatrix* table = nullptr;
  const DeviceMatrix* position_table = nullptr;  // optional
  const int32_t* tokens = nullptr;               // a negative entry t means slot_tokens[~t]
  const int32_t* slot_tokens = nullptr;
  const int32_t* positions = nullptr;
  float* output = nullptr;  // [rows][table inputs]
  float scale = 1;
};

enum class NormKind : uint8_t { kRms, kLayer };

// output[r][p] = normalised(input[source_rows[r]])[output_order[p]]
struct NormOp {
  int rows = 0;
  int width = 0;
  NormKind kind = NormKind::kRms;
  float epsilon = 0;
  const float* input = nullptr;  // [..][width]
  const float* weight = nullptr;
  const float* bias = nullptr;            // optional
  const int32_t* source_rows = nullptr;   // optional
  const int32_t* output_order = nullptr;  // optional
  // Optional: the inverse of output_order, for devices that prefer to scatter.
  const int32_t* output_places = nullptr;
  Rows output;
};

enum class Activation : uint8_t { kNone, kSilu, kGeluTanh, kGelu, kRelu };

// What a matmul does with y = W x + bias.
enum class Epilogue : uint8_t {
  kStore,       // output[n] = activation(y[n])
  kAccumulate,  // output[n] += y[n], in float32: the residual connection
  kGate,        // output[j] = activation(y[2j]) * y[2j + 1]
};

struct MatMulOp {
  int rows = 0;
  const DeviceMatrix* matrix = nullptr;
  Rows input;                   // of the matrix's input_type(), with stride equal to its inputs()
  const float* bias = nullptr;  // optional
  Epilogue epilogue = Epilogue::kStore;
  Activation activation = Activation::kNone;
  Rows output;
  void* workspace = nullptr;  // Device::MatMulWorkspace bytes
  // Only in RunPair. The next call is another, whose norm reads the same input and whose matmul
  // writes elsewhere. A device may run both at once, and the norm's output is then undefined.
  bool leads_side_by_side = false;
};

// output = activation(gate) * up, for matrices that cannot be fused into one kGate matmul.
struct GateOp {
  int rows = 0;
  int width = 0;
  Activation activation = Activation::kSilu;
  const float* gate_and_up = nullptr;  // [rows][2][width]
  Rows output;
};

struct HeadShape {
  int heads = 0;
  int kv_heads = 0;  // query head h reads kv head h / (heads / kv_heads)
  int head_dim = 0;
};

// In gated attention, each query head is followed by as many gates. This op writes the rows
// without the gates, as RopeKvOp takes them.
struct StripGatesOp {
  int rows = 0;
  HeadShape shape;
  const float* projected = nullptr;  // [rows][(2 * heads + 2 * kv_heads) * head_dim]
  float* qkv = nullptr;
};

// Multiplies each channel of attention's output, in place, by the sigmoid of its gate.
struct ApplyGatesOp {
  int rows = 0;
  HeadShape shape;
  const float* projected = nullptr;  // as in StripGatesOp
  const int32_t* places = nullptr;   // as AttentionOp::output_places
  Rows attended;
};

// The consecutive rows of a step that belong to one sequence: its last `rows` tokens.
struct SequenceRows {
  int32_t first_row = 0;
  int32_t rows = 0;
  int32_t length = 0;      // tokens in the cache, these rows included
  int32_t first_page = 0;  // where its page table starts in `pages`
};

// Normalises (optionally) and rotates each query and key head. Queries are rewritten in place;
// keys and values go to the cache, saturating at the largest number of its format.
struct RopeKvOp {
  int rows = 0;
  HeadShape shape;
  float* qkv = nullptr;               // [rows][(heads + 2 * kv_heads) * head_dim]
  const float* query_norm = nullptr;  // optional RMS weights, [head_dim]
  const float* key_norm = nullptr;
  float norm_epsilon = 0;
  // Channels i and i + rotary_dim / 2 rotate as a pair, by the angle position * frequencies[i],
  // computed in float32. Channels from rotary_dim on stay as they are.
  int rotary_dim = 0;
  const float* frequencies = nullptr;
  float rotary_scale = 1;       // multiplies the sine and cosine
  bool adjacent_pairs = false;  // the pairs are channels 2i and 2i + 1 instead
  const int32_t* positions = nullptr;
  const int32_t* row_pages = nullptr;  // row r goes to slot positions[r] % kPageTokens of this page
  KvLayer cache;
  // Optional, and only for kInt8: [kv_heads][head_dim], subtracted from every rotated key. That
  // shifts all of a query's scores equally, so the softmax is unchanged.
  const float* key_offsets = nullptr;
};

// Causal attention. The first `single_row_sequences` sequences have one row each.
struct AttentionOp {
  int rows = 0;
  int sequence_count = 0;
  int single_row_sequences = 0;
  int max_rows = 0;  // of any one sequence
  HeadShape shape;
  float scale = 1;
  int window = 0;              // position p sees p - window + 1 to p; 0 is unlimited
  const float* qkv = nullptr;  // as RopeKvOp left it
  const SequenceRows* sequences = nullptr;
  const int32_t* pages = nullptr;
  KvLayer cache;
  const int32_t* output_places = nullptr;  // optional: channel c goes to column output_places[c]
  Rows output;
  void* workspace = nullptr;  // Device::AttentionWorkspace bytes
};

}  // namespace spillway

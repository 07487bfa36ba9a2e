#include "server/cli/parsing/foreign_flags.h"

#include <fmt/core.h>

#include <array>
#include <string>
#include <utility>

namespace spillway {
namespace {

constexpr auto kForeignFlags = std::to_array<ForeignFlag>({
    // The model
    {"--model-path --model-id -hf -hfr --hf-repo -mu --model-url", "--model"},
    {"-hff --hf-file", "--model", "org/repo:FILE"},
    {"--revision", "--model", "org/repo@REVISION"},
    {"--tokenizer --tokenizer-path --hf-config-path --tokenizer-config-path", "--base"},
    {"--chat-template-file", "--chat-template"},
    {"-a --alias", "--served-model-name"},
    {"-hft --hf-token", "", "put the token in HF_TOKEN"},
    {"--download-dir --huggingface-hub-cache --cache-dir", "", "set HF_HUB_CACHE"},
    {"--offline", "", "set HF_HUB_OFFLINE=1"},
    {"-q --quantization", "--quantize", "for a dense model; a quantized one is detected"},
    {"--dtype --load-format --config-format --tokenizer-mode", "",
     "the model's format is detected"},
    {"--trust-remote-code", "", "none is needed, since a model's own code is never run"},
    {"--lora --lora-modules --lora-paths --lora-adapters --enable-lora", "",
     "merge the adapter into its base model"},
    {"--mmproj --no-mmproj --limit-mm-per-prompt --embedding --embeddings --reranking", "",
     "only text generation is served"},
    {"--rope-scaling --rope-scale --rope-freq-base --hf-overrides --json-model-override-args "
     "--override-kv",
     "", "edit the model's config.json"},
    // Memory
    {"-c --ctx-size --context-length --context-size --max-total-tokens --max-input-tokens "
     "--max-input-length --max-seq-len --num-ctx",
     "--max-context"},
    {"--gpu-memory-utilization --mem-fraction-static --cuda-memory-fraction "
     "--kv-cache-memory-bytes --max-batch-total-tokens",
     "--memory-budget", "with a size, such as 8GiB"},
    {"--kv-cache-dtype -ctk -ctv --cache-type-k --cache-type-v", "--kv-bits", "8 or 16"},
    {"-ngl --n-gpu-layers --gpu-layers --num-gpu", "",
     "layers go to the GPU, and experts are offloaded as needed; --device cpu uses no GPU"},
    {"-cmoe --cpu-moe -ncmoe --n-cpu-moe -ot --override-tensor --cpu-offload-gb", "",
     "experts are offloaded as needed; --expert-cache caps those on the GPU"},
    {"--mlock --mmap --no-mmap --swap-space --block-size --page-size --numa", "",
     "memory is planned within --memory-budget"},
    // Devices and kernels
    {"-t -tb --threads-batch --num-thread", "--threads"},
    {"-mg --main-gpu -dev --base-gpu-id", "--device", "cuda:N"},
    {"-tp --tp --tp-size --tensor-parallel-size -pp --pp-size --pipeline-parallel-size -dp --dp "
     "--dp-size --data-parallel-size --enable-expert-parallel --num-shard --sharded -ts "
     "--tensor-split -sm --split-mode",
     "", "a server uses one GPU, so run one for each"},
    {"-fa --flash-attn --attention-backend --enforce-eager --disable-cuda-graph --cuda-graphs", "",
     "kernels and graphs are chosen for the device"},
    // Scheduling
    {"-np --parallel --max-num-seqs --max-running-requests --max-batch-size", "--max-batch"},
    {"--max-concurrent-requests --max-queued-requests", "--max-queue"},
    {"-b --batch-size -ub --ubatch-size -cb --cont-batching --max-num-batched-tokens "
     "--enable-chunked-prefill --chunked-prefill-size --max-prefill-tokens "
     "--max-batch-prefill-tokens",
     "", "requests are always batched, and prompts read in chunks"},
    {"--enable-prefix-caching --cache-prompt --cache-reuse", "", "prefixes are cached by default"},
    {"--no-enable-prefix-caching --disable-radix-cache --no-cache-prompt", "--no-prefix-cache"},
    {"--keepalive --keep-alive", "", "the model stays loaded until the command ends"},
    // Replies
    {"--temp --temperature", "--temperature --defaults"},
    {"--top-p --top-k --min-p --repeat-penalty --presence-penalty --frequency-penalty --seed "
     "--override-generation-config --preferred-sampling-params --chat-template-kwargs "
     "--default-chat-template-kwargs --reasoning-budget",
     "--defaults", "with request fields as JSON"},
    {"-n --predict --n-predict --num-predict --max-new-tokens --max-tokens",
     "--max-tokens --max-output-tokens"},
    {"-sys --system-prompt", "--system"},
    {"-p", "--http-port"},
    {"--prompt", "", "pipe the prompt into spillway chat"},
    {"--jinja --enable-auto-tool-choice --tool-call-parser --reasoning-parser --reasoning-format",
     "", "tool calls and reasoning are read as the model's template writes them"},
    {"--guided-decoding-backend --grammar-backend --structured-outputs-config", "",
     "structured output is always on"},
    // The network
    {"--hostname", "--host"},
    {"--ssl-certfile --ssl-cert-file", "--tls-cert"},
    {"--ssl-keyfile --ssl-key-file", "--tls-key"},
    {"--allowed-origins --cors-allow-origin", "--cors-origin"},
    {"--json-output", "--log-format", "json"},
    {"--metrics --enable-metrics", "", "/metrics is always served"},
    // Other commands
    {"--imatrix --dataset", "--calibration", "with a file of text"},
    {"--file", "--text --calibration"},
    {"-o --output --output-dir --outfile", "--out"},
    {"-f --force", "--yes --overwrite --text"},
});

constexpr auto kForeignCommands = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"run cli", "chat"},
    {"server start", "serve"},
    {"download", "pull"},
    {"ls models", "list"},
    {"remove delete", "rm"},
    {"show info", "inspect"},
    {"ps status", "health"},
    {"benchmark", "bench"},
});

bool ListsName(std::string_view names, std::string_view name) {
  return fmt::format(" {} ", names).find(fmt::format(" {} ", name)) != std::string::npos;
}

}  // namespace

std::optional<ForeignFlag> FindForeignFlag(std::string_view name) {
  for (const ForeignFlag& flag : kForeignFlags) {
    if (ListsName(flag.names, name)) return flag;
  }
  return std::nullopt;
}

std::string_view CommandForForeign(std::string_view word) {
  for (const auto& [names, ours] : kForeignCommands) {
    if (ListsName(names, word)) return ours;
  }
  return {};
}

}  // namespace spillway
